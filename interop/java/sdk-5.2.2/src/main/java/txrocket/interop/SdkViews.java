package txrocket.interop;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.java.message.MessageViewImpl;

/** The messages that the SDK has handed over, each as it was at that moment. */
final class SdkViews {
    private final List<Object> views = new ArrayList<>();

    synchronized void add(MessageView message) {
        byte[] body = new byte[message.getBody().remaining()];
        message.getBody().get(body);
        Map<String, Object> fields = new HashMap<>();
        fields.put("topic", message.getTopic());
        fields.put("body", body);
        fields.put("tag", message.getTag().orElse(null));
        fields.put("keys", message.getKeys());
        fields.put("properties", message.getProperties());
        fields.put("message_group", message.getMessageGroup().orElse(null));
        fields.put("deliver_at_ms", message.getDeliveryTimestamp().orElse(null));
        fields.put("message_id", message.getMessageId().toString());
        fields.put("born_host", message.getBornHost());
        fields.put("born_ms", message.getBornTimestamp());
        fields.put("attempt", message.getDeliveryAttempt());
        fields.put("is_corrupt", ((MessageViewImpl) message).isCorrupted());
        fields.put("seen_ms", System.currentTimeMillis());
        views.add(Map.of("$view", fields));
    }

    /** Those since the last call. */
    synchronized List<Object> take() {
        List<Object> taken = List.copyOf(views);
        views.clear();
        return taken;
    }
}
