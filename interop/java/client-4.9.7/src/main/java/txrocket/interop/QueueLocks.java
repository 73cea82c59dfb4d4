package txrocket.interop;

import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.protocol.body.LockBatchRequestBody;
import org.apache.rocketmq.common.protocol.body.UnlockBatchRequestBody;

/** The calls that orderly consumers lock queues with, on a connection of their own. */
public final class QueueLocks implements AutoCloseable {
    private static final long TIMEOUT_MS = 10_000;

    private final DefaultMQProducer connection = new DefaultMQProducer("queue-locks");
    private final MQClientAPIImpl api;
    private final String broker;

    public QueueLocks(String broker, Map<String, Object> settings) throws Throwable {
        this.broker = broker;
        Settings.apply(connection, settings);
        connection.start();
        api = MQClientManager.getInstance().getOrCreateMQClientInstance(connection)
            .getMQClientAPIImpl();
    }

    /** Returns those of the queues that the client now holds. */
    public Set<MessageQueue> lock(String group, String clientId, Set<MessageQueue> queues)
            throws Exception {
        LockBatchRequestBody request = new LockBatchRequestBody();
        request.setConsumerGroup(group);
        request.setClientId(clientId);
        request.setMqSet(queues);
        return new TreeSet<>(api.lockBatchMQ(broker, request, TIMEOUT_MS));
    }

    public void unlock(String group, String clientId, Set<MessageQueue> queues) throws Exception {
        UnlockBatchRequestBody request = new UnlockBatchRequestBody();
        request.setConsumerGroup(group);
        request.setClientId(clientId);
        request.setMqSet(queues);
        api.unlockBatchMQ(broker, request, TIMEOUT_MS, false);
    }

    @Override
    public void close() {
        connection.shutdown();
    }
}
