#include "fuzz.h"
#include "oci/manifest.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) bytes = g_bytes_new_static(data, size);
    g_autoptr(json_t) document = document_parse(bytes, NULL);
    if (!document)
        return 0;
    Descriptor descriptor;
    index_choose(document, NULL, true, &descriptor, NULL);
    index_choose(document, "app:1", false, &descriptor, NULL);
    saved_choose(document, "app:1", NULL);

    /* One document can be both, which lets a configuration meet its layers. */
    g_autoptr(GArray) layers = g_array_new(FALSE, FALSE, sizeof(Layer));
    oci_manifest_parse(document, &descriptor, layers, NULL);
    OciConfig config = { 0 };
    if (oci_config_parse(document, &config, layers, NULL))
        g_assert(config.env && config.user && config.workdir && config.entrypoint && config.cmd &&
                 config.shell);
    oci_config_clear(&config);
    return 0;
}
