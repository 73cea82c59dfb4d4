package txrocket.interop;

import java.io.StringReader;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.rocketmq.filter.FilterFactory;
import org.apache.rocketmq.filter.expression.EvaluationContext;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;
import org.apache.rocketmq.filter.parser.ParseException;
import org.apache.rocketmq.filter.parser.SelectorParser;
import org.apache.rocketmq.filter.parser.SelectorParserConstants;
import org.apache.rocketmq.filter.parser.TokenMgrError;

/** The SQL92 filter of Apache's broker, without the broker. */
public final class SqlFilter implements AutoCloseable {
    /** Null if the text is refused; otherwise what it selects, and whether all of it was read. */
    public Map<String, Object> judge(String text, List<Map<String, String>> propertySets) {
        Expression expression;
        try {
            expression = FilterFactory.INSTANCE.get("SQL92").compile(text);
        } catch (MQFilterException refused) {
            return null;
        }
        List<Boolean> matches = propertySets.stream()
            .map(properties -> matches(expression, properties))
            .collect(Collectors.toList());
        return Map.of("matches", matches, "readToEnd", isReadToEnd(text));
    }

    @Override
    public void close() {}

    private static boolean isReadToEnd(String text) {
        SelectorParser parser = new SelectorParser(new StringReader(text));
        try {
            parser.JmsSelector();
            return parser.getNextToken().kind == SelectorParserConstants.EOF;
        } catch (ParseException | TokenMgrError rubbish) {
            return false;
        }
    }

    private static boolean matches(Expression expression, Map<String, String> properties) {
        EvaluationContext context = new EvaluationContext() {
            @Override
            public Object get(String name) {
                return properties.get(name);
            }

            @Override
            public Map<String, Object> keyValues() {
                return new HashMap<>(properties);
            }
        };
        try {
            return Boolean.TRUE.equals(expression.evaluate(context));
        } catch (Exception undeliverable) {
            return false;
        }
    }
}
