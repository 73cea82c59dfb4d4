package txrocket.interop;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.message.Message;

/** A message to send, as the harness describes it. */
public final class SdkDraft {
    public String topic;
    public byte[] body;
    public String tag;
    public List<String> keys;
    public Map<String, String> properties;
    public String messageGroup;
    public Long deliverAtMs;

    Message toMessage() {
        var builder = SdkAccess.SDK.newMessageBuilder().setTopic(topic).setBody(body);
        builder.setKeys(keys.toArray(String[]::new));
        properties.forEach(builder::addProperty);
        if (tag != null) {
            builder.setTag(tag);
        }
        if (messageGroup != null) {
            builder.setMessageGroup(messageGroup);
        }
        if (deliverAtMs != null) {
            builder.setDeliveryTimestamp(deliverAtMs);
        }
        return builder.build();
    }
}
