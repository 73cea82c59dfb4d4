package txrocket.interop;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import org.apache.rocketmq.client.ClientConfig;

/** Configures a client: first what every test needs, then the caller's bean properties. */
final class Settings {
    private Settings() {}

    static void apply(ClientConfig client, Map<String, Object> settings) throws Throwable {
        // Without an address, a client would look for one on the internet.
        Objects.requireNonNull(settings.get("namesrvAddr"), "namesrvAddr must be set");
        client.setClientIP("127.0.0.1");
        // Clients of one name share connections and routes, which would tie tests together.
        client.setInstanceName(UUID.randomUUID().toString());
        for (Map.Entry<String, Object> setting : settings.entrySet()) {
            String name = setting.getKey();
            String setter = "set" + Character.toUpperCase(name.charAt(0)) + name.substring(1);
            Reflection.call(client, setter, List.of(setting.getValue()));
        }
    }
}
