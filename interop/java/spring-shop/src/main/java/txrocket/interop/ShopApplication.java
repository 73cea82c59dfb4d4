package txrocket.interop;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Configuration;
import org.springframework.messaging.Message;
import org.springframework.stereotype.Component;

/** The application's beans. Topics and groups are named after the property shop.name. */
@Configuration
@EnableAutoConfiguration
public class ShopApplication {
    abstract static class Ledger {
        final List<String> payloads = new CopyOnWriteArrayList<>();

        public void onMessage(String payload) {
            payloads.add(payload);
        }
    }

    @Component("concurrent")
    @RocketMQMessageListener(
        topic = "${shop.name}-concurrent",
        consumerGroup = "${shop.name}-concurrent")
    public static class Concurrent extends Ledger implements RocketMQListener<String> {}

    @Component("orderly")
    @RocketMQMessageListener(
        topic = "${shop.name}-orderly",
        consumerGroup = "${shop.name}-orderly",
        consumeMode = ConsumeMode.ORDERLY)
    public static class Orderly extends Ledger implements RocketMQListener<String> {}

    @Component("broadcast")
    @RocketMQMessageListener(
        topic = "${shop.name}-broadcast",
        consumerGroup = "${shop.name}-broadcast",
        messageModel = MessageModel.BROADCASTING)
    public static class Broadcast extends Ledger implements RocketMQListener<String> {}

    @RocketMQTransactionListener
    public static class Transactions implements RocketMQLocalTransactionListener {
        @Override
        public RocketMQLocalTransactionState executeLocalTransaction(
                Message message, Object decision) {
            return (RocketMQLocalTransactionState) decision;
        }

        @Override
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            return RocketMQLocalTransactionState.UNKNOWN;
        }
    }
}
