package txrocket.interop;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** The stock lite pull consumer, subscribed to one topic. */
public final class LitePullConsumer implements AutoCloseable {
    private final DefaultLitePullConsumer consumer;

    public LitePullConsumer(
            String topic, String tags, SerializeType encoding, Map<String, Object> settings)
            throws Throwable {
        consumer = new DefaultLitePullConsumer(new Wiretap(encoding, settings));
        Settings.apply(consumer, settings);
        consumer.subscribe(topic, tags);
        consumer.start();
    }

    public List<MessageExt> poll(long timeoutMs) {
        return consumer.poll(timeoutMs);
    }

    @Override
    public void close() {
        consumer.shutdown();
    }
}
