package txrocket.interop;

import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.springframework.messaging.support.MessageBuilder;

/** The shop on starter 2.0.4. */
public final class SpringShop extends Shop {
    public SpringShop(String namesrv, String name) {
        super(namesrv, name);
    }

    public SendResult sendInTransaction(
            String topic, String payload, RocketMQLocalTransactionState decision) {
        // Null stands for the default group of transactional producers.
        return template.sendMessageInTransaction(
            null, topic, MessageBuilder.withPayload(payload).build(), decision);
    }
}
