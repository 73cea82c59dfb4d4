package txrocket.interop;

import java.util.List;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;

/** Makes a producer known to a topic's brokers now, so that they can call it back. */
final class Heartbeat {
    private Heartbeat() {}

    static void send(ClientConfig client, String topic) throws Throwable {
        MQClientInstance instance =
            MQClientManager.getInstance().getOrCreateMQClientInstance(client);
        instance.updateTopicRouteInfoFromNameServer(topic);
        // By reflection, as its return type differs between versions.
        Reflection.call(instance, "sendHeartbeatToAllBrokerWithLock", List.of());
    }
}
