package txrocket.interop;

import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** The benchmarks' pops: the stock push consumer drains a backlog, and does nothing with it. */
public final class PopLoad implements AutoCloseable {
    private final DefaultMQPushConsumer consumer = new DefaultMQPushConsumer();

    public PopLoad(String topic, Map<String, Object> settings) throws Throwable {
        Settings.apply(consumer, settings);
        consumer.setClientRebalance(false);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
    }

    /** The seconds from the first message to the last. */
    public double drain(int count) throws Exception {
        CountDownLatch first = new CountDownLatch(1);
        CountDownLatch all = new CountDownLatch(count);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            if (messages.get(0).getProperty("POP_CK") != null) {
                first.countDown();
                messages.forEach(message -> all.countDown());
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        first.await();
        long startNs = System.nanoTime();
        all.await();
        return (System.nanoTime() - startNs) / 1e9;
    }

    @Override
    public void close() {
        consumer.shutdown();
    }
}
