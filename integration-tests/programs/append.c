/* Usage: append FILE. Adds a line to it. */
#include <stdio.h>

int main(int argc, char **argv) {
    FILE *file = fopen(argv[1], "a");
    return !file || fputs("x\n", file) < 0 || fclose(file);
}
