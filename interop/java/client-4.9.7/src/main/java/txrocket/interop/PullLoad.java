package txrocket.interop;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageQueue;

/** The benchmarks' pulls: each thread reads one queue from start to end, again and again. */
@SuppressWarnings("deprecation")
public final class PullLoad implements AutoCloseable {
    private final DefaultMQPullConsumer consumer = new DefaultMQPullConsumer("load");
    private final String topic;

    public PullLoad(String topic, Map<String, Object> settings) throws Throwable {
        this.topic = topic;
        Settings.apply(consumer, settings);
        consumer.start();
    }

    public Map<String, Object> run(int threads, int batchSize, double seconds) throws Exception {
        List<MessageQueue> queues = new ArrayList<>(consumer.fetchSubscribeMessageQueues(topic));
        return TimedRun.measure(
            threads, seconds, thread -> new Reader(queues.get(thread % queues.size()), batchSize));
    }

    @Override
    public void close() {
        consumer.shutdown();
    }

    private final class Reader implements TimedRun.Request {
        private final MessageQueue queue;
        private final int batchSize;
        private long offset;

        Reader(MessageQueue queue, int batchSize) {
            this.queue = queue;
            this.batchSize = batchSize;
        }

        @Override
        public int make() throws Exception {
            PullResult result = consumer.pull(queue, "*", offset, batchSize);
            if (result.getPullStatus() != PullStatus.FOUND) {
                throw new IllegalStateException(result.toString());
            }
            offset = result.getNextBeginOffset() % result.getMaxOffset();
            return result.getMsgFoundList().size();
        }
    }
}
