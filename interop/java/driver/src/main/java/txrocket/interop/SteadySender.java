package txrocket.interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;

/**
 * A producer with its stock timeout and retries, which sends numbered messages until it is stopped.
 * An ordered send gets one attempt, as the client retries none that has a selector.
 */
public final class SteadySender {
    private final DefaultMQProducer producer = new DefaultMQProducer();
    private final BlockingQueue<List<Object>> sends = new LinkedBlockingQueue<>();
    private final Thread thread;
    private volatile boolean stopped;

    public SteadySender(
            String topic,
            String name,
            boolean ordered,
            int bodyBytes,
            long pauseMs,
            Map<String, Object> settings)
            throws Throwable {
        Settings.apply(producer, settings);
        producer.start();
        thread = new Thread(() -> {
            for (long number = 0; !stopped; number++) {
                String body = String.format("%-" + bodyBytes + "s", name + " " + number);
                Message message = new Message(topic, body.getBytes(UTF_8));
                long beganMs = System.currentTimeMillis();
                String outcome = send(message, ordered ? name : null);
                sends.add(List.of(beganMs, System.currentTimeMillis(), outcome));
                LockSupport.parkNanos(pauseMs * 1_000_000);
            }
        });
        thread.start();
    }

    /** The start, the end and the outcome of each send since the last call. */
    public List<List<Object>> take() {
        List<List<Object>> taken = new ArrayList<>();
        sends.drainTo(taken);
        return taken;
    }

    public void stop() throws InterruptedException {
        stopped = true;
        thread.join();
        producer.shutdown();
    }

    private String send(Message message, String orderKey) {
        try {
            SendResult result = orderKey == null
                ? producer.send(message)
                : producer.send(message, new SelectMessageQueueByHash(), orderKey);
            SendStatus status = result.getSendStatus();
            return status == SendStatus.SEND_OK ? "OK" : status.name();
        } catch (Exception error) {
            Throwable cause = error.getCause() == null ? error : error.getCause();
            return cause.getClass().getSimpleName() + ": " + cause.getMessage();
        }
    }
}
