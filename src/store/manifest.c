#include "store/manifest.h"

#include "store/record.h"

Manifest *manifest_copy(const Manifest *manifest)
{
    Manifest *copy = g_memdup2(manifest, sizeof *manifest);
    copy->template_name = g_strdup(manifest->template_name);
    copy->template_digest = g_strdup(manifest->template_digest);
    copy->user = g_strdup(manifest->user);
    copy->fingerprint = g_strdup(manifest->fingerprint);
    return copy;
}

void manifest_free(Manifest *manifest)
{
    g_free(manifest->template_name);
    g_free(manifest->template_digest);
    g_free(manifest->user);
    g_free(manifest->fingerprint);
    g_free(manifest);
}

bool manifest_has_memory(const Manifest *manifest)
{
    return manifest->state.size_bytes > 0;
}

void manifest_drop_memory(Manifest *manifest)
{
    manifest->state = manifest->names = (Blob){ 0 };
    manifest->shared_memory = manifest->memory = (Tree){ 0 };
    g_free(manifest->fingerprint);
    manifest->fingerprint = g_strdup("");
}

static void owned_string_codec(Codec *codec, char **value)
{
    const char *text = *value;
    codec_string(codec, &text);
    if (!codec->writing)
        *value = g_strdup(text);
}

/* A tree that is added here must be added to manifest_trees() too, or it will be collected. */
static void manifest_codec(Codec *codec, void *message)
{
    Manifest *manifest = message;
    owned_string_codec(codec, &manifest->template_name);
    owned_string_codec(codec, &manifest->template_digest);
    owned_string_codec(codec, &manifest->user);
    blob_codec(codec, &manifest->kernel);
    blob_codec(codec, &manifest->initramfs);
    blob_codec(codec, &manifest->system_disk);
    blob_codec(codec, &manifest->template_disk);
    codec_raw(codec, &manifest->system_disk_digest, sizeof manifest->system_disk_digest);
    codec_u32(codec, &manifest->guest_protocol);

    codec_u32(codec, &manifest->resources.vcpus);
    codec_u32(codec, &manifest->resources.memory_mib);
    codec_u32(codec, &manifest->resources.disk_mib);
    tree_codec(codec, &manifest->disk);

    blob_codec(codec, &manifest->state);
    owned_string_codec(codec, &manifest->fingerprint);
    tree_codec(codec, &manifest->shared_memory);
    tree_codec(codec, &manifest->memory);
    codec_u32(codec, &manifest->generation);
    blob_codec(codec, &manifest->names);

    codec_raw(codec, &manifest->sandbox, sizeof manifest->sandbox);
    blob_codec(codec, &manifest->env);

    codec_raw(codec, &manifest->template_disk_digest, sizeof manifest->template_disk_digest);
    tree_codec(codec, &manifest->built_disk);
    blob_codec(codec, &manifest->config);
}

GArray *manifest_trees(const Manifest *manifest)
{
    const Tree trees[] = {
        manifest->kernel.tree,        manifest->initramfs.tree, manifest->system_disk.tree,
        manifest->template_disk.tree, manifest->disk,           manifest->state.tree,
        manifest->shared_memory,      manifest->memory,         manifest->env.tree,
        manifest->names.tree,         manifest->built_disk,     manifest->config.tree,
    };
    return g_array_append_vals(g_array_new(false, false, sizeof(Tree)), trees, G_N_ELEMENTS(trees));
}

const RecordType manifest_record = { "manifest", 'M', MANIFEST_FORMAT_VERSION, manifest_codec };

bool manifest_put(StoreWriter *writer, const Ctx *ctx, const Manifest *manifest, Key *root, GError **error)
{
    return record_put(&manifest_record, writer, ctx, manifest, root, error);
}

Manifest *manifest_get(Store *store, const Ctx *ctx, const Key *root, GError **error)
{
    g_autoptr(Reader) reader = reader_new(store);
    g_autoptr(Manifest) manifest = g_new0(Manifest, 1);
    return record_get(&manifest_record, reader, ctx, root, manifest, error) ? g_steal_pointer(&manifest)
                                                                            : NULL;
}
