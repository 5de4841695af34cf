/* Bytes that come later never change what a hello was found to be. */
#include "fuzz.h"
#include "gateway/hello.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    HostName name, early_name;
    HelloResult result = hello_parse(data, size, &name), early = hello_parse(data, size / 2, &early_name);
    g_assert(early == HELLO_INCOMPLETE || early == result);
    g_assert(early != HELLO_NAMED || strcmp(name.text, early_name.text) == 0);
    g_assert(result != HELLO_NAMED || host_name_parse(name.text, strlen(name.text), &name, NULL));
    return 0;
}
