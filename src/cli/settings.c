#include "cli/settings.h"

void settings_flags_clear(SettingsFlags *flags)
{
    g_clear_pointer(&flags->config_path, g_free);
    g_clear_pointer(&flags->data_dir, g_free);
}

Config *settings_load(const SettingsFlags *flags, GError **error)
{
    g_autoptr(Config) config = config_load(flags->config_path, error);
    if (!config || (flags->data_dir && !config_set(config, "server.data_dir", flags->data_dir, error)))
        return NULL;
    return g_steal_pointer(&config);
}
