package txrocket.interop;

import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** The stock push consumer, with a listener that keeps every delivery. */
@SuppressWarnings("deprecation")
public final class PushConsumer implements AutoCloseable {
    private static final long PAUSE_AFTER_REFUSED_PULL_MS = 200;

    private final Inbox delivered = new Inbox();
    private final String topic;
    private final Listening listening;
    private final DefaultMQPushConsumer consumer;

    public PushConsumer(
            String topic, String tags, SerializeType encoding, Map<String, Object> settings)
            throws Throwable {
        this(topic, tags, encoding, new Listening(), settings);
    }

    public PushConsumer(
            String topic,
            String expression,
            SerializeType encoding,
            Listening listening,
            Map<String, Object> settings)
            throws Throwable {
        this.topic = topic;
        this.listening = listening;
        consumer = new DefaultMQPushConsumer(
            (String) settings.get("consumerGroup"),
            new Wiretap(encoding, settings),
            new AllocateMessageQueueAveragely(),
            listening.traced,
            null);
        Settings.apply(consumer, settings);
        consumer.getDefaultMQPushConsumerImpl()
            .setPullTimeDelayMillsWhenException(PAUSE_AFTER_REFUSED_PULL_MS);
        if (listening.sql) {
            consumer.subscribe(topic, MessageSelector.bySql(expression));
        } else {
            consumer.subscribe(topic, expression);
        }
        listen();
        try {
            consumer.start();
        } catch (Exception refused) {
            consumer.shutdown(); // A failed start leaves the client running.
            throw refused;
        }
    }

    public List<Object> poll(long timeoutMs) throws InterruptedException {
        return delivered.poll(timeoutMs);
    }

    /** The queues of the topic that the last rebalance left to this member. */
    public List<MessageQueue> share() {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable()
            .keySet().stream()
            .filter(queue -> queue.getTopic().equals(topic))
            .sorted()
            .collect(Collectors.toList());
    }

    /** Subscribes anew by tags, and tells the brokers. */
    public void resubscribe(String tags) throws Exception {
        consumer.subscribe(topic, tags);
    }

    public String clientId() {
        return consumer.buildMQClientId();
    }

    @Override
    public void close() {
        consumer.shutdown();
    }

    private void listen() {
        if (listening.orderly) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) ->
                accepts(messages)
                    ? ConsumeOrderlyStatus.SUCCESS
                    : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                context.setDelayLevelWhenNextConsume(listening.retryLevel);
                return accepts(messages)
                    ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                    : ConsumeConcurrentlyStatus.RECONSUME_LATER;
            });
        }
    }

    private boolean accepts(List<MessageExt> messages) {
        messages.forEach(delivered::add);
        return messages.get(0).getReconsumeTimes() >= listening.failures;
    }
}
