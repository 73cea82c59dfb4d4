package txrocket.interop;

import java.io.IOException;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.producer.Producer;

/** The benchmark's synchronous sends, each with a tag and its own key, and with one attempt. */
public final class SdkSendLoad implements AutoCloseable {
    private static final AtomicLong NEXT_KEY = new AtomicLong();

    private final Producer producer;
    private final String topic;
    private final byte[] body;

    public SdkSendLoad(SdkAccess access, String topic, int bodyBytes) throws Throwable {
        this.topic = topic;
        body = new byte[bodyBytes];
        new Random().nextBytes(body);
        producer = SdkAccess.start(() -> SdkAccess.SDK.newProducerBuilder()
            .setClientConfiguration(access.configuration())
            .setTopics(topic)
            .setMaxAttempts(1)
            .build());
    }

    public Map<String, Object> run(int threads, double seconds) throws InterruptedException {
        return TimedRun.measure(threads, seconds, thread -> this::send);
    }

    private int send() throws ClientException {
        producer.send(SdkAccess.SDK.newMessageBuilder()
            .setTopic(topic)
            .setTag("paid")
            .setKeys("order-" + NEXT_KEY.getAndIncrement())
            .setBody(body)
            .build());
        return 1;
    }

    @Override
    public void close() throws IOException {
        producer.close();
    }
}
