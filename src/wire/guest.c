#include "wire/guest.h"

void guest_error_codec(Codec *codec, void *message)
{
    GuestError *error = message;
    codec_u32(codec, &error->number);
    codec_string(codec, &error->message);
    if (codec_has_more(codec))
        codec_u8(codec, &error->fault);
}

void guest_hello_codec(Codec *codec, void *message)
{
    GuestHello *hello = message;
    codec_u32(codec, &hello->version);
}

void guest_start_codec(Codec *codec, void *message)
{
    GuestStart *start = message;
    codec_u32(codec, &start->flags);
    codec_i64(codec, &start->wall_us);
    codec_raw(codec, start->seed, sizeof start->seed);
    codec_string(codec, &start->hostname);
    codec_raw(codec, start->machine_id, sizeof start->machine_id);
    codec_raw(codec, start->boot_id, sizeof start->boot_id);
    codec_string(codec, &start->user);
    codec_string(codec, &start->cwd);
    codec_string_list(codec, &start->env);
}

void guest_trust_codec(Codec *codec, void *message)
{
    GuestTrust *trust = message;
    codec_string(codec, &trust->roots);
    codec_string_list(codec, &trust->subject_hashes);
    codec_string(codec, &trust->public_roots);
    codec_slice(codec, &trust->java_store);
    codec_slice(codec, &trust->nss_store);
}

void guest_stats_codec(Codec *codec, void *message)
{
    GuestStats *stats = message;
    codec_u64(codec, &stats->cpu_used_us);
    codec_u64(codec, &stats->memory_total_bytes);
    codec_u64(codec, &stats->memory_used_bytes);
    codec_u64(codec, &stats->memory_cache_bytes);
    codec_u64(codec, &stats->disk_total_bytes);
    codec_u64(codec, &stats->disk_used_bytes);
    codec_u64(codec, &stats->net_received_bytes);
    codec_u64(codec, &stats->net_sent_bytes);
}

void guest_id_codec(Codec *codec, void *message)
{
    GuestId *id = message;
    codec_raw(codec, id->bytes, sizeof id->bytes);
}

void guest_spawn_codec(Codec *codec, void *message)
{
    GuestSpawn *spawn = message;
    guest_id_codec(codec, &spawn->id);
    codec_u32(codec, &spawn->flags);
    codec_u16(codec, &spawn->cols);
    codec_u16(codec, &spawn->rows);
    codec_u64(codec, &spawn->timeout_ms);
    codec_string(codec, &spawn->user);
    codec_string(codec, &spawn->cwd);
    codec_string(codec, &spawn->tag);
    codec_string_list(codec, &spawn->argv);
    codec_string_list(codec, &spawn->env);
}

void guest_attach_codec(Codec *codec, void *message)
{
    GuestAttach *attach = message;
    guest_id_codec(codec, &attach->id);
    codec_u64(codec, &attach->after_seq);
}

void guest_signal_codec(Codec *codec, void *message)
{
    GuestSignal *request = message;
    guest_id_codec(codec, &request->id);
    codec_u8(codec, &request->number);
    codec_u8(codec, &request->scope);
    codec_require(codec, request->scope <= GUEST_SIGNAL_TREE);
}

void guest_resize_codec(Codec *codec, void *message)
{
    GuestResize *resize = message;
    guest_id_codec(codec, &resize->id);
    codec_u16(codec, &resize->cols);
    codec_u16(codec, &resize->rows);
}

void guest_started_codec(Codec *codec, void *message)
{
    GuestStarted *started = message;
    codec_u32(codec, &started->pid);
}

void guest_output_codec(Codec *codec, void *message)
{
    GuestOutput *output = message;
    codec_u64(codec, &output->seq);
    codec_u8(codec, &output->stream);
    codec_slice(codec, &output->data);
    codec_require(codec, output->seq <= INT64_MAX && (output->stream == 1 || output->stream == 2));
}

void guest_exit_codec(Codec *codec, void *message)
{
    GuestExit *ending = message;
    codec_u8(codec, &ending->status);
    codec_u8(codec, &ending->code);
    codec_u8(codec, &ending->signal);
    codec_bool(codec, &ending->out_of_memory);
    codec_bool(codec, &ending->output_truncated);
    codec_i64(codec, &ending->ended_wall_us);
    codec_require(codec, ending->status <= GUEST_EXIT_TIMED_OUT);
}

void guest_process_codec(Codec *codec, void *message)
{
    GuestProcess *process = message;
    guest_id_codec(codec, &process->id);
    codec_u32(codec, &process->pid);
    codec_string(codec, &process->user);
    codec_string(codec, &process->cwd);
    codec_string(codec, &process->tag);
    codec_string_list(codec, &process->argv);
    codec_bool(codec, &process->ended);
    guest_exit_codec(codec, &process->exit);
    codec_string_list(codec, &process->env);
    codec_bool(codec, &process->has_terminal);
    codec_u64(codec, &process->last_seq);
}

void guest_file_request_codec(Codec *codec, void *message)
{
    GuestFileRequest *request = message;
    codec_string(codec, &request->path);
    codec_string(codec, &request->new_path);
    codec_string(codec, &request->user);
    codec_u32(codec, &request->flags);
    codec_u32(codec, &request->mode);
    codec_u32(codec, &request->depth);
    codec_u64(codec, &request->offset);
    codec_u64(codec, &request->length);
    codec_string(codec, &request->attribute_prefix);
    codec_string_list(codec, &request->attributes);
    guest_id_codec(codec, &request->watch_id);
}

void guest_entry_codec(Codec *codec, void *message)
{
    GuestEntry *entry = message;
    codec_string(codec, &entry->path);
    codec_u32(codec, &entry->mode);
    codec_u32(codec, &entry->uid);
    codec_u32(codec, &entry->gid);
    codec_u64(codec, &entry->size_bytes);
    codec_i64(codec, &entry->modified_us);
    codec_string(codec, &entry->link_target);
    codec_string(codec, &entry->owner);
    codec_string(codec, &entry->group);
    codec_string(codec, &entry->resolved_path);
    codec_u32(codec, &entry->resolved_mode);
    codec_string_list(codec, &entry->attributes);
    codec_require(codec, entry->size_bytes <= INT64_MAX);
}

void guest_find_codec(Codec *codec, void *message)
{
    GuestFind *find = message;
    codec_u32(codec, &find->pid);
    codec_string(codec, &find->tag);
}

void guest_change_codec(Codec *codec, void *message)
{
    GuestChange *change = message;
    codec_u8(codec, &change->kind);
    codec_string(codec, &change->name);
    codec_require(codec, change->kind <= GUEST_CHANGE_ATTRIBUTES);
}

void guest_dial_codec(Codec *codec, void *message)
{
    GuestDial *dial = message;
    codec_u16(codec, &dial->port);
}
