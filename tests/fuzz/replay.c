/* Stands in for libFuzzer: runs a target on each file in a directory, and on each of its prefixes. */
#include "fuzz.h"

int main(int argc, char **argv)
{
    g_autoptr(GDir) directory = argc == 2 ? g_dir_open(argv[1], 0, NULL) : NULL;
    size_t count = 0;
    for (const char *name; directory && (name = g_dir_read_name(directory)); count++) {
        g_autofree char *path = g_build_filename(argv[1], name, NULL);
        g_autofree char *contents = NULL;
        size_t size = 0;
        g_assert(g_file_get_contents(path, &contents, &size, NULL));
        for (size_t prefix = 1; prefix <= size; prefix++) {
            /* A copy of the exact size lets AddressSanitizer see a read past its end. */
            g_autofree uint8_t *input = g_memdup2(contents, prefix);
            LLVMFuzzerTestOneInput(input, prefix);
        }
    }
    if (count == 0)
        g_printerr("usage: %s DIRECTORY-OF-INPUTS\n", argv[0]);
    return count == 0;
}
