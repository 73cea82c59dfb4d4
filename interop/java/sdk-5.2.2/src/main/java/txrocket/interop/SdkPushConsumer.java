package txrocket.interop;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;

/** A push consumer that fails a message as many times as its property "failures" says. */
public final class SdkPushConsumer {
    private final PushConsumer consumer;
    private final Map<String, Integer> timesSeen = new ConcurrentHashMap<>();
    private final SdkViews seen = new SdkViews();

    public SdkPushConsumer(SdkAccess access, SdkSubscription wanted) throws Throwable {
        consumer = SdkAccess.start(() -> SdkAccess.SDK.newPushConsumerBuilder()
            .setClientConfiguration(access.configuration())
            .setConsumerGroup(wanted.group)
            .setSubscriptionExpressions(wanted.expressions())
            .setMessageListener(this::consume)
            .build());
    }

    public List<Object> take() {
        return seen.take();
    }

    public void close() {
        SdkAccess.closeInBackground(consumer);
    }

    private ConsumeResult consume(MessageView message) {
        seen.add(message);
        int times = timesSeen.merge(message.getMessageId().toString(), 1, Integer::sum);
        int failures = Integer.parseInt(message.getProperties().getOrDefault("failures", "0"));
        return times > failures ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    }
}
