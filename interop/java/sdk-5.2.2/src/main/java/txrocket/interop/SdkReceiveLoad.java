package txrocket.interop;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.LongAdder;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;

/** The benchmark's receives: a thread takes a batch, and acks each message before the next. */
public final class SdkReceiveLoad implements AutoCloseable {
    private static final int BATCH_SIZE = 32;

    private final SimpleConsumer consumer;
    private final Duration invisible;
    private final LongAdder emptyReceives = new LongAdder();

    public SdkReceiveLoad(SdkAccess access, SdkSubscription wanted, int invisibleS)
            throws Throwable {
        invisible = Duration.ofSeconds(invisibleS);
        consumer = SdkAccess.start(() -> SdkAccess.SDK.newSimpleConsumerBuilder()
            .setClientConfiguration(access.configuration())
            .setConsumerGroup(wanted.group)
            .setSubscriptionExpressions(wanted.expressions())
            .setAwaitDuration(Duration.ofSeconds(5))
            .build());
    }

    public Map<String, Object> run(int threads, double seconds) throws InterruptedException {
        return TimedRun.measure(threads, seconds, thread -> this::receiveAndAck);
    }

    /** How often a thread has waited out a poll, which spoils a rate. */
    public long emptyReceives() {
        return emptyReceives.sum();
    }

    private int receiveAndAck() throws ClientException {
        List<MessageView> messages = consumer.receive(BATCH_SIZE, invisible);
        if (messages.isEmpty()) {
            emptyReceives.increment();
        }
        var acks = messages.stream().map(consumer::ackAsync).toArray(CompletableFuture[]::new);
        CompletableFuture.allOf(acks).join();
        return messages.size();
    }

    @Override
    public void close() {
        SdkAccess.closeInBackground(consumer);
    }
}
