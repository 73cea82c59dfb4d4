package txrocket.interop;

import java.util.Map;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;

/** What a consumer asks for, as the harness describes it. */
public final class SdkSubscription {
    public String group;
    public String topic;
    public String expression = "*";
    public boolean sql;

    Map<String, FilterExpression> expressions() {
        var type = sql ? FilterExpressionType.SQL92 : FilterExpressionType.TAG;
        return Map.of(topic, new FilterExpression(expression, type));
    }
}
