package txrocket.interop;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

/** The calls for delivery at any time, which only 5.x clients have. */
public final class TimerProducer implements AutoCloseable {
    private final DefaultMQProducer producer = new DefaultMQProducer("timers");

    public TimerProducer(Map<String, Object> settings) throws Throwable {
        producer.setRetryTimesWhenSendFailed(0);
        Settings.apply(producer, settings);
        producer.start();
    }

    /** Sends after calling a setter of Message, such as setDelayTimeMs, with the value. */
    public SendResult send(Draft draft, String setter, long value) throws Throwable {
        Message message = draft.toMessage();
        Reflection.call(message, setter, List.of(value));
        return producer.send(message);
    }

    /** Returns the id of the cancelled message. */
    public String recall(String topic, String handle) throws Exception {
        return producer.recallMessage(topic, handle);
    }

    @Override
    public void close() {
        producer.shutdown();
    }
}
