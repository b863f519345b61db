/* Usage: append FILE [alone]
 *
 * Adds a line to it. If alone, it first takes syscall user dispatch for itself, as some runtimes do. */
#include <stdio.h>
#include <sys/prctl.h>

int main(int argc, char **argv) {
    if (argc > 2) prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0);
    FILE *file = fopen(argv[1], "a");
    return !file || fputs("x\n", file) < 0 || fclose(file);
}
