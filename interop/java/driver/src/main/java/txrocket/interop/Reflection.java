package txrocket.interop;

import java.lang.reflect.Executable;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Type;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;

/** Calls constructors and methods, chosen by name and argument count, with JSON arguments. */
final class Reflection {
    private Reflection() {}

    static Object construct(Class<?> type, List<?> arguments) throws Throwable {
        var constructor = choose(type.getConstructors(), type.getName(), arguments.size());
        try {
            return constructor.newInstance(convert(arguments, constructor));
        } catch (InvocationTargetException wrapper) {
            throw wrapper.getCause();
        }
    }

    static Object call(Object target, String name, List<?> arguments) throws Throwable {
        Method method = choose(target.getClass().getMethods(), name, arguments.size());
        try {
            return method.invoke(target, convert(arguments, method));
        } catch (InvocationTargetException wrapper) {
            throw wrapper.getCause();
        }
    }

    private static <T extends Executable> T choose(T[] candidates, String name, int count) {
        List<T> matches = Arrays.stream(candidates)
            .filter(each -> each.getName().equals(name) && each.getParameterCount() == count)
            .collect(Collectors.toList());
        if (matches.size() != 1) {
            throw new IllegalArgumentException(
                "need exactly one " + name + " with " + count + " parameters, found " + matches);
        }
        return matches.get(0);
    }

    private static Object[] convert(List<?> arguments, Executable callee) {
        Type[] types = callee.getGenericParameterTypes();
        Object[] converted = new Object[types.length];
        Arrays.setAll(converted, index -> Json.convert(arguments.get(index), types[index]));
        return converted;
    }
}
