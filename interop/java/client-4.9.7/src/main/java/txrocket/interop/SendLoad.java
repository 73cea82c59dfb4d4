package txrocket.interop;

import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** The benchmarks' synchronous sends, single or batched, each with a tag and its own key. */
public final class SendLoad implements AutoCloseable {
    private static final AtomicLong NEXT_KEY = new AtomicLong();

    private final DefaultMQProducer producer;
    private final String topic;
    private final byte[] body;

    public SendLoad(String topic, int bodyBytes, Map<String, Object> settings) throws Throwable {
        this.topic = topic;
        body = new byte[bodyBytes];
        new Random().nextBytes(body);
        producer = new DefaultMQProducer("load", Signer.takeFrom(settings));
        producer.setRetryTimesWhenSendFailed(0);
        Settings.apply(producer, settings);
        producer.start();
    }

    public Map<String, Object> run(int threads, int batchSize, double seconds) throws Exception {
        return TimedRun.measure(threads, seconds, thread -> () -> send(batchSize));
    }

    private int send(int count) throws Exception {
        SendResult result = count == 1 ? producer.send(message()) : producer.send(batch(count));
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IllegalStateException(result.toString());
        }
        return count;
    }

    private Message message() {
        return new Message(topic, "paid", "order-" + NEXT_KEY.getAndIncrement(), body);
    }

    private List<Message> batch(int count) {
        return Stream.generate(this::message).limit(count).collect(Collectors.toList());
    }

    @Override
    public void close() {
        producer.shutdown();
    }
}
