/* A manifest that is accepted has all its strings, and one that is refused leaks none. */
#include "record.h"
#include "store/manifest.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(Manifest) manifest = g_new0(Manifest, 1);
    if (decode_exactly(&manifest_record, data, size, manifest))
        g_assert(manifest->template_name && manifest->template_digest && manifest->user &&
                 manifest->fingerprint);
    return 0;
}
