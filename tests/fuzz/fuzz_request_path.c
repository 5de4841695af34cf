/* No path that the rules put within a prefix leads out of it. The input is tried as a Range too. */
#include "../unit/path_model.h"
#include "fuzz.h"
#include "gateway/byte_range.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    path_model_check(text);

    char *answer = strchrnul(text, '\n');
    if (*answer)
        *answer++ = '\0';
    ByteRange range;
    RangeCut cut = { 0 };
    if (byte_range_parse(text, &range) && byte_range_cut(&range, answer, &cut, NULL))
        g_assert(cut.skip >= 0 && cut.size >= 0);
    return 0;
}
