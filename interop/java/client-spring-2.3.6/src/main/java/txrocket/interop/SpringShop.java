package txrocket.interop;

import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.springframework.messaging.support.MessageBuilder;

/** The shop on starter 2.3.6. */
public final class SpringShop extends Shop {
    public SpringShop(String namesrv, String name) {
        super(namesrv, name);
    }

    public SendResult sendInTransaction(
            String topic, String payload, RocketMQLocalTransactionState decision) {
        return template.sendMessageInTransaction(
            topic, MessageBuilder.withPayload(payload).build(), decision);
    }
}
