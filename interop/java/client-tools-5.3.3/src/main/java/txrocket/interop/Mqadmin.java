package txrocket.interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** mqadmin 5's own main method, without a new JVM for each command. */
public final class Mqadmin extends MQAdminStartup {
    /** All that it prints, stack traces included. */
    public String run(List<String> arguments) {
        ByteArrayOutputStream printed = new ByteArrayOutputStream();
        PrintStream out = System.out;
        PrintStream err = System.err;
        System.setOut(new PrintStream(printed, true, UTF_8));
        System.setErr(System.out);
        Thread command = Thread.currentThread();
        var watcher = Executors.newSingleThreadScheduledExecutor();
        watcher.scheduleWithFixedDelay(() -> hurryShutdown(command), 50, 50, TimeUnit.MILLISECONDS);
        try {
            SUB_COMMANDS.clear();
            main(arguments.toArray(new String[0]));
        } finally {
            watcher.shutdownNow();
            System.setOut(out);
            System.setErr(err);
        }
        return printed.toString(UTF_8);
    }

    /** A finished command may wait 3 s for an idle thread to notice that it should stop. */
    private static void hurryShutdown(Thread command) {
        if (Arrays.toString(command.getStackTrace()).contains("NettyRemotingClient.shutdown")) {
            Thread.getAllStackTraces().keySet().stream()
                .filter(thread -> thread.getName().equals("NettyEventExecutor"))
                .forEach(Thread::interrupt);
        }
    }
}
