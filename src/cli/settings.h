/* The server's settings, as the commands that work on this host take them. */
#pragma once

#include "core/config.h"

typedef struct {
    char *config_path; /* --config, or NULL */
    char *data_dir;    /* --data-dir, or NULL */
} SettingsFlags;

/* Entries for a table of options. */
#define SETTINGS_OPTION_CONFIG(flags)                                                                        \
    {                                                                                                        \
        "config", 0, 0, CLI_ARG_TEXT, &(flags)->config_path, "Read settings from this INI file", "FILE"      \
    }
#define SETTINGS_OPTION_DATA_DIR(flags)                                                                      \
    {                                                                                                        \
        "data-dir", 0, 0, CLI_ARG_TEXT, &(flags)->data_dir, "The server's data directory", "DIR"             \
    }

void settings_flags_clear(SettingsFlags *flags);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SettingsFlags, settings_flags_clear)

/* config_load(), then the flags. */
Config *settings_load(const SettingsFlags *flags, GError **error);
