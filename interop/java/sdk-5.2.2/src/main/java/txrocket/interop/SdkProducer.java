package txrocket.interop;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** A producer whose checker answers with a message's property "verdict". */
public final class SdkProducer {
    private final Producer producer;
    private final Map<String, Transaction> transactions = new HashMap<>();
    private final SdkViews checked = new SdkViews();

    public SdkProducer(SdkAccess access, String[] topics) throws Throwable {
        producer = SdkAccess.start(() -> SdkAccess.SDK.newProducerBuilder()
            .setClientConfiguration(access.configuration())
            .setTopics(topics)
            .setTransactionChecker(this::check)
            .build());
    }

    public Map<String, String> send(SdkDraft draft) throws ClientException {
        SendReceipt receipt = producer.send(draft.toMessage());
        return Map.of(
            "message_id", receipt.getMessageId().toString(),
            "recall_handle", receipt.getRecallHandle());
    }

    public String recall(String topic, String handle) throws ClientException {
        return producer.recallMessage(topic, handle).getMessageId().toString();
    }

    public String begin(SdkDraft draft) throws ClientException {
        Transaction transaction = producer.beginTransaction();
        String messageId = producer.send(draft.toMessage(), transaction).getMessageId().toString();
        transactions.put(messageId, transaction);
        return messageId;
    }

    public void commit(String messageId) throws ClientException {
        transactions.get(messageId).commit();
    }

    public void rollback(String messageId) throws ClientException {
        transactions.get(messageId).rollback();
    }

    public List<Object> take() {
        return checked.take();
    }

    public void close() {
        SdkAccess.closeInBackground(producer);
    }

    private TransactionResolution check(MessageView message) {
        checked.add(message);
        String verdict = message.getProperties().getOrDefault("verdict", "UNKNOWN");
        return TransactionResolution.valueOf(verdict);
    }
}
