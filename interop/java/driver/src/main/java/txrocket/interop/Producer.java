package txrocket.interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** The stock producer's ways to send. */
public final class Producer implements AutoCloseable {
    private final Wiretap wiretap;
    private final DefaultMQProducer producer;
    private Reply reply;

    public Producer(SerializeType encoding, boolean traced, Map<String, Object> settings)
            throws Throwable {
        wiretap = new Wiretap(encoding, settings);
        producer =
            new DefaultMQProducer((String) settings.get("producerGroup"), wiretap, traced, null);
        // A second try would hide a failure of the first.
        producer.setRetryTimesWhenSendFailed(0);
        producer.setRetryTimesWhenSendAsyncFailed(0);
        Settings.apply(producer, settings);
        producer.start();
    }

    public SendResult send(Draft draft) throws Exception {
        return producer.send(draft.toMessage());
    }

    public SendResult send(Draft draft, MessageQueue queue) throws Exception {
        return producer.send(draft.toMessage(), queue);
    }

    /** Puts all the messages in flight, then waits for their callbacks. */
    public List<SendResult> sendAsync(List<Draft> drafts) throws Exception {
        List<Outcome> outcomes = new ArrayList<>();
        for (Draft draft : drafts) {
            Outcome outcome = new Outcome();
            outcomes.add(outcome);
            producer.send(draft.toMessage(), outcome);
        }
        return outcomes.stream().map(Outcome::join).collect(Collectors.toList());
    }

    public void sendOneway(Draft draft) throws Exception {
        producer.sendOneway(draft.toMessage());
    }

    public SendResult sendBatch(List<Draft> drafts) throws Exception {
        return producer.send(drafts.stream().map(Draft::toMessage).collect(Collectors.toList()));
    }

    /** Sends a request without waiting for its reply. */
    public void startRequest(Draft draft, long timeoutMs) throws Throwable {
        Heartbeat.send(producer, draft.topic);
        reply = new Reply();
        // With a callback, because the blocking call of 5.3.3 gives up as soon as it has sent.
        producer.request(draft.toMessage(), reply, timeoutMs);
    }

    public String awaitReplyText() throws Exception {
        return new String(reply.get().getBody(), UTF_8);
    }

    /** Replies to the request that arrived with these properties. */
    public SendResult reply(Map<String, String> requestProperties, byte[] body) throws Exception {
        Message received = new Message();
        MessageAccessor.setProperties(received, requestProperties);
        return producer.send(MessageUtil.createReplyMessage(received, body));
    }

    public List<MessageQueue> writableQueues(String topic) throws Exception {
        return producer.fetchPublishMessageQueues(topic);
    }

    public Set<Map<String, Object>> exchanges() {
        return wiretap.exchanges();
    }

    @Override
    public void close() {
        producer.shutdown();
    }

    private static final class Reply extends CompletableFuture<Message> implements RequestCallback {
        @Override
        public void onSuccess(Message message) {
            if (message != null) { // Some versions also call this when the request is stored.
                complete(message);
            }
        }

        @Override
        public void onException(Throwable error) {
            completeExceptionally(error);
        }
    }

    private static final class Outcome extends CompletableFuture<SendResult>
            implements SendCallback {
        @Override
        public void onSuccess(SendResult result) {
            complete(result);
        }

        @Override
        public void onException(Throwable error) {
            completeExceptionally(error);
        }
    }
}
