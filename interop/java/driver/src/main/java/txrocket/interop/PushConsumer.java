package txrocket.interop;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** The stock push consumer, with a listener that accepts everything and keeps it. */
public final class PushConsumer implements AutoCloseable {
    private final BlockingQueue<MessageExt> delivered = new LinkedBlockingQueue<>();
    private final DefaultMQPushConsumer consumer;

    public PushConsumer(
            String topic, String tags, SerializeType encoding, Map<String, Object> settings)
            throws Throwable {
        consumer = new DefaultMQPushConsumer(new Wiretap(encoding));
        Settings.apply(consumer, settings);
        consumer.subscribe(topic, tags);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            delivered.addAll(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    /** What has arrived since the last poll, waiting up to the timeout for the first. */
    public List<MessageExt> poll(long timeoutMs) throws InterruptedException {
        List<MessageExt> messages = new ArrayList<>();
        MessageExt first = delivered.poll(timeoutMs, TimeUnit.MILLISECONDS);
        if (first != null) {
            messages.add(first);
            delivered.drainTo(messages);
        }
        return messages;
    }

    @Override
    public void close() {
        consumer.shutdown();
    }
}
