/* What an image may make us hold or do. docs/images.md lists these. */
#pragma once

#include "base/io.h"

#define OCI_DOCUMENT_MAX_BYTES (4 * MIB)
#define OCI_LAYERS_MAX 512U
#define OCI_ARCHIVE_MEMBERS_MAX 20000U
/* Later layers may delete files, so together they may expand to this many times the disk. */
#define OCI_EXPANSION_FACTOR 2
#define OCI_WINDOW_LOG_MAX 27 /* of zstd and xz */
/* Of each of the configuration's Env, User, WorkingDir, Entrypoint, Cmd and Shell. */
#define OCI_SETTING_MAX_BYTES (128 * KIB)

/* Over all layers, with the directories that their names imply. */
#define OCI_ENTRIES_MAX 2000000U
/* Names, link targets, extended attributes and the maps of files' blocks. */
#define OCI_METADATA_MAX_BYTES (256 * MIB)
#define OCI_HEADERS_MAX_BYTES (2 * MIB)
#define OCI_PATH_MAX_BYTES 4095U
#define OCI_DEPTH_MAX 1024U
