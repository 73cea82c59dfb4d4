package txrocket.interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/** An orderly push consumer with its stock timing, which notes when it was given what. */
public final class SteadyReader {
    private final DefaultMQPushConsumer consumer = new DefaultMQPushConsumer();
    private final BlockingQueue<List<Object>> deliveries = new LinkedBlockingQueue<>();

    public SteadyReader(String topic, Map<String, Object> settings) throws Throwable {
        Settings.apply(consumer, settings);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            for (MessageExt message : messages) {
                String body = new String(message.getBody(), UTF_8).strip();
                deliveries.add(List.of(message.getQueueId(), body, System.currentTimeMillis()));
            }
            return ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();
    }

    /** The queue, the body and the time of each delivery since the last call. */
    public List<List<Object>> take() {
        List<List<Object>> taken = new ArrayList<>();
        deliveries.drainTo(taken);
        return taken;
    }
}
