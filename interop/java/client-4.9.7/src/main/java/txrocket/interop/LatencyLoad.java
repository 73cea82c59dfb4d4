package txrocket.interop;

import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

/** Sends on a fixed schedule, and times each message from when it was due to its listener. */
public final class LatencyLoad implements AutoCloseable, SendCallback {
    private final DefaultMQProducer producer = new DefaultMQProducer("latency");
    private final DefaultMQPushConsumer consumer;
    private final Queue<Long> latenciesNs = new ConcurrentLinkedQueue<>();
    private final Semaphore ended = new Semaphore(0);
    private final String topic;
    private final int bodyBytes;

    public LatencyLoad(String topic, int bodyBytes, Map<String, Object> settings) throws Throwable {
        this.topic = topic;
        this.bodyBytes = bodyBytes;
        consumer = new DefaultMQPushConsumer(topic);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            latenciesNs.add(System.nanoTime() - ByteBuffer.wrap(messages.get(0).getBody()).getLong());
            ended.release();
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        producer.setRetryTimesWhenSendAsyncFailed(0);
        Settings.apply(producer, settings);
        Settings.apply(consumer, settings);
        producer.start();
        consumer.start();
    }

    public Map<String, Object> run(int perSecond, double seconds) throws Exception {
        int count = (int) (perSecond * seconds);
        latenciesNs.clear();
        long startNs = System.nanoTime();
        for (long number = 0; number < count; number++) {
            long dueNs = startNs + number * 1_000_000_000 / perSecond;
            while (dueNs - System.nanoTime() > 0) {
                LockSupport.parkNanos(dueNs - System.nanoTime());
            }
            byte[] body = ByteBuffer.allocate(bodyBytes).putLong(dueNs).array();
            producer.send(new Message(topic, "paid", "order-" + dueNs, body), this);
        }
        if (!ended.tryAcquire(count, 40, TimeUnit.SECONDS)) {
            throw new IllegalStateException(latenciesNs.size() + " of " + count + " arrived");
        }
        long[] sortedNs = latenciesNs.stream().mapToLong(Long::longValue).sorted().toArray();
        return Map.of(
            "messages", sortedNs.length,
            "failed_requests", Math.max(count - sortedNs.length, 0),
            "elapsed_s", (System.nanoTime() - startNs) / 1e9,
            "p50_ms", TimedRun.quantileMs(sortedNs, 0.5),
            "p99_ms", TimedRun.quantileMs(sortedNs, 0.99),
            "p999_ms", TimedRun.quantileMs(sortedNs, 0.999));
    }

    @Override
    public void onSuccess(SendResult result) {}

    @Override
    public void onException(Throwable error) {
        ended.release();
    }

    @Override
    public void close() {
        producer.shutdown();
        consumer.shutdown();
    }
}
