package txrocket.interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.List;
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
        try {
            SUB_COMMANDS.clear();
            main(arguments.toArray(new String[0]));
        } finally {
            System.setOut(out);
            System.setErr(err);
        }
        return printed.toString(UTF_8);
    }
}
