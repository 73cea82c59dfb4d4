package txrocket.interop;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.IntFunction;
import java.util.stream.LongStream;

/** Repeats a request on several threads for a set time, and counts what came of it. */
final class TimedRun {
    /** One request. Returns how many messages it moved, or throws if it failed. */
    interface Request {
        int make() throws Exception;
    }

    private final LongAdder messages = new LongAdder();
    private final LongAdder failures = new LongAdder();

    private TimedRun() {}

    static Map<String, Object> measure(
            int threadCount, double seconds, IntFunction<Request> requestOfThread)
            throws InterruptedException {
        TimedRun run = new TimedRun();
        List<Thread> threads = new ArrayList<>();
        List<LongStream.Builder> latenciesNs = new ArrayList<>();
        long startNs = System.nanoTime();
        long endNs = startNs + (long) (seconds * 1e9);
        for (int index = 0; index < threadCount; index++) {
            Request request = requestOfThread.apply(index);
            LongStream.Builder ownLatenciesNs = LongStream.builder();
            Thread thread = new Thread(() -> run.repeat(request, endNs, ownLatenciesNs));
            thread.start();
            threads.add(thread);
            latenciesNs.add(ownLatenciesNs);
        }
        for (Thread thread : threads) {
            thread.join();
        }
        double elapsedS = (System.nanoTime() - startNs) / 1e9;
        long[] sortedNs =
            latenciesNs.stream().flatMapToLong(LongStream.Builder::build).sorted().toArray();
        if (sortedNs.length == 0) {
            throw new IllegalStateException("all " + run.failures + " requests failed");
        }
        return Map.of(
            "messages", run.messages.sum(),
            "failed_requests", run.failures.sum(),
            "elapsed_s", elapsedS,
            "p99_ms", quantileMs(sortedNs, 0.99));
    }

    static double quantileMs(long[] sortedNs, double share) {
        return sortedNs[(int) Math.ceil(sortedNs.length * share) - 1] / 1e6;
    }

    private void repeat(Request request, long endNs, LongStream.Builder latenciesNs) {
        for (long nowNs = System.nanoTime(); nowNs - endNs < 0; nowNs = System.nanoTime()) {
            try {
                messages.add(request.make());
                latenciesNs.add(System.nanoTime() - nowNs);
            } catch (Exception error) {
                if (failures.sum() == 0) {
                    error.printStackTrace();
                }
                failures.increment();
            }
        }
    }
}
