import java.nio.charset.StandardCharsets;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;

/** Sends one message with Apache's own client. */
public class Hello {
    public static void main(String[] arguments) throws Exception {
        var producer = new DefaultMQProducer("greeters");
        producer.setNamesrvAddr(System.getenv().getOrDefault("NAMESRV_ADDR", "127.0.0.1:9876"));
        producer.start();
        try {
            var body = "hello from Java".getBytes(StandardCharsets.UTF_8);
            System.out.println(producer.send(new Message("Greetings", body)).getSendStatus());
        } finally {
            producer.shutdown();
        }
    }
}
