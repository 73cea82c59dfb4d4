package txrocket.interop;

import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.propagation.ContextPropagators;
import io.opentelemetry.instrumentation.rocketmqclient.v4_8.RocketMqTelemetry;
import io.opentelemetry.sdk.OpenTelemetrySdk;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/** Sends the body of each message of one topic to another. Only OpenTelemetry's hooks link them. */
public final class TracedRelay implements AutoCloseable {
    private final DefaultMQProducer producer;
    private final DefaultMQPushConsumer consumer;

    @SuppressWarnings("deprecation") // 4.9.7 has no other way to register a hook
    public TracedRelay(String namesrv, String group, String from, String to) throws Exception {
        RocketMqTelemetry telemetry = RocketMqTelemetry.create(OpenTelemetrySdk.builder()
            .setPropagators(ContextPropagators.create(W3CTraceContextPropagator.getInstance()))
            .build());
        producer = new DefaultMQProducer(group);
        producer.setNamesrvAddr(namesrv);
        producer.getDefaultMQProducerImpl()
            .registerSendMessageHook(telemetry.newTracingSendMessageHook());
        producer.start();

        consumer = new DefaultMQPushConsumer(group);
        consumer.setNamesrvAddr(namesrv);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(from, "*");
        consumer.getDefaultMQPushConsumerImpl()
            .registerConsumeMessageHook(telemetry.newTracingConsumeMessageHook());
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            try {
                producer.send(new Message(to, messages.get(0).getBody()));
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            } catch (Exception error) {
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
        });
        consumer.start();
    }

    @Override
    public void close() {
        consumer.shutdown();
        producer.shutdown();
    }
}
