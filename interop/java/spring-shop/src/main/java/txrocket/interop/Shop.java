package txrocket.interop;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/** Runs the application. The starters differ in their transactional send, so subclasses add it. */
public abstract class Shop implements AutoCloseable {
    protected final RocketMQTemplate template;
    private final ConfigurableApplicationContext context;

    protected Shop(String namesrv, String name) {
        context = new SpringApplicationBuilder(ShopApplication.class)
            .web(WebApplicationType.NONE)
            .properties(Map.<String, Object>of(
                "shop.name", name,
                "rocketmq.name-server", namesrv,
                "rocketmq.producer.group", name,
                "rocketmq.producer.send-message-timeout", 10_000,
                "rocketmq.producer.retry-times-when-send-failed", 0,
                "rocketmq.producer.retry-times-when-send-async-failed", 0))
            .run();
        template = context.getBean(RocketMQTemplate.class);
    }

    public SendResult send(String topic, String payload) {
        return template.syncSend(topic, payload);
    }

    public SendResult sendAsync(String topic, String payload) {
        CompletableFuture<SendResult> outcome = new CompletableFuture<>();
        template.asyncSend(topic, payload, new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                outcome.complete(result);
            }

            @Override
            public void onException(Throwable error) {
                outcome.completeExceptionally(error);
            }
        });
        return outcome.join();
    }

    public void sendOneway(String topic, String payload) {
        template.sendOneWay(topic, payload);
    }

    public SendResult sendOrderly(String topic, String payload, String shardingKey) {
        return template.syncSendOrderly(topic, payload, shardingKey);
    }

    /** All that the listener bean of this name has been given, in order. */
    public List<String> heardBy(String listener) {
        return context.getBean(listener, ShopApplication.Ledger.class).payloads;
    }

    @Override
    public void close() {
        context.close();
    }
}
