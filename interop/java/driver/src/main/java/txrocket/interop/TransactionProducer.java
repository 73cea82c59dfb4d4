package txrocket.interop;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** The stock transactional producer, whose decisions the caller makes. */
public final class TransactionProducer implements AutoCloseable {
    private final TransactionMQProducer producer = new TransactionMQProducer();
    private final Inbox checks = new Inbox();
    private volatile LocalTransactionState answerToChecks = LocalTransactionState.UNKNOW;
    private CompletableFuture<LocalTransactionState> slowDecision;
    private FutureTask<SendResult> slowSend;

    public TransactionProducer(String topic, Map<String, Object> settings) throws Throwable {
        producer.setRetryTimesWhenSendFailed(0);
        producer.setTransactionListener(new Listener());
        Settings.apply(producer, settings);
        producer.start();
        Heartbeat.send(producer, topic);
    }

    public SendResult send(Draft draft, LocalTransactionState decision) throws Exception {
        return transact(draft, CompletableFuture.completedFuture(decision));
    }

    /** Sends a half message whose local transaction lasts until {@link #decide}. */
    public void begin(Draft draft) {
        CompletableFuture<LocalTransactionState> decision = new CompletableFuture<>();
        slowDecision = decision;
        slowSend = new FutureTask<>(() -> transact(draft, decision));
        new Thread(slowSend).start();
    }

    public SendResult decide(LocalTransactionState decision) throws Exception {
        slowDecision.complete(decision);
        return slowSend.get();
    }

    public void answerChecksWith(LocalTransactionState answer) {
        answerToChecks = answer;
    }

    /** The messages that the broker has asked about since the last poll. */
    public List<Object> poll(long timeoutMs) throws InterruptedException {
        return checks.poll(timeoutMs);
    }

    @Override
    public void close() {
        producer.shutdown();
    }

    private SendResult transact(Draft draft, CompletableFuture<LocalTransactionState> decision)
            throws Exception {
        return producer.sendMessageInTransaction(draft.toMessage(), decision);
    }

    private final class Listener implements TransactionListener {
        @Override
        public LocalTransactionState executeLocalTransaction(Message message, Object decision) {
            return (LocalTransactionState) ((CompletableFuture<?>) decision).join();
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt message) {
            LocalTransactionState answer = answerToChecks;
            checks.add(message);
            return answer;
        }
    }
}
