package txrocket.interop;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;

/** A simple consumer. A message's id stands for its latest delivery. */
public final class SdkSimpleConsumer {
    private final SimpleConsumer consumer;
    private final Map<String, MessageView> deliveries = new HashMap<>();

    public SdkSimpleConsumer(SdkAccess access, SdkSubscription wanted, int pollS) throws Throwable {
        consumer = SdkAccess.start(() -> SdkAccess.SDK.newSimpleConsumerBuilder()
            .setClientConfiguration(access.configuration())
            .setConsumerGroup(wanted.group)
            .setSubscriptionExpressions(wanted.expressions())
            .setAwaitDuration(Duration.ofSeconds(pollS))
            .build());
    }

    public List<Object> receive(int most, int invisibleS) throws ClientException {
        SdkViews views = new SdkViews();
        for (MessageView message : consumer.receive(most, Duration.ofSeconds(invisibleS))) {
            deliveries.put(message.getMessageId().toString(), message);
            views.add(message);
        }
        return views.take();
    }

    public void ack(String messageId) throws ClientException {
        consumer.ack(deliveries.get(messageId));
    }

    public void hide(String messageId, int invisibleS) throws ClientException {
        consumer.changeInvisibleDuration(deliveries.get(messageId), Duration.ofSeconds(invisibleS));
    }

    public void close() {
        SdkAccess.closeInBackground(consumer);
    }
}
