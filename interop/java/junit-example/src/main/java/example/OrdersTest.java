package example;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.alibaba.fastjson.JSON;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class OrdersTest {
    private static Txrocket rocketmq;
    private final DefaultMQProducer producer = new DefaultMQProducer("checkout");
    private final DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("billing");

    @BeforeAll
    static void startServers() throws Exception {
        rocketmq = new Txrocket();
    }

    @AfterAll
    static void stopServers() throws Exception {
        rocketmq.close();
    }

    @BeforeEach
    void startProducer() throws Exception {
        rocketmq.post("/reset", "{}");
        producer.setNamesrvAddr(rocketmq.namesrv);
        producer.setSendMsgTimeout(20_000);
        producer.start();
    }

    @AfterEach
    void stopClients() {
        consumer.shutdown();
        producer.shutdown();
    }

    @Test
    void aSendFailsOnceItsRetriesAreSpent() throws Exception {
        rocketmq.post("/faults", "{\"action\": \"fail\", \"kind\": \"send\", \"count\": 3}");
        Message order = new Message("Orders", "one".getBytes());
        assertThrows(MQClientException.class, () -> producer.send(order));
        assertEquals(SendStatus.SEND_OK, producer.send(order).getSendStatus());
        assertEquals(1, JSON.parseArray(rocketmq.get("/messages?topic=Orders")).size());
    }

    @Test
    void aReminderComesAfterTwoHours() throws Exception {
        CompletableFuture<String> received = new CompletableFuture<>();
        consumer.setNamesrvAddr(rocketmq.namesrv);
        consumer.subscribe("Orders", "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            received.complete(new String(messages.get(0).getBody()));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();

        Message reminder = new Message("Orders", "pay now".getBytes());
        reminder.setDelayTimeLevel(18);
        producer.send(reminder);
        rocketmq.post("/advance", "{\"seconds\": 3600}");
        assertEquals(0, JSON.parseArray(rocketmq.get("/messages?topic=Orders")).size());
        rocketmq.post("/advance", "{\"seconds\": 3600}");
        assertEquals("pay now", received.get(30, TimeUnit.SECONDS));
    }
}
