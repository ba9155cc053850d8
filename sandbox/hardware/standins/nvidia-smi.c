/* Stands in for what a reset and a Prolog need of nvidia-smi: --gpu-reset (as Machine.reset_gpus), -q, -pm and --query-gpu.
 * It runs in a chroot, and finds the state beside the libraries. State: gpu.N.persistence, which is on by default. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define MAX_GPUS 64

static char uuids[MAX_GPUS][64];
static int gpus, persistence_off[MAX_GPUS], lost[MAX_GPUS];
static const char *ids;

static int is_chosen(int gpu) { return !ids || strstr(ids, uuids[gpu]); }

static void read_state(FILE *state) {
    char line[4096], text[64];
    int gpu, on;
    while (fgets(line, sizeof line, state)) {
        sscanf(line, "gpus=%d", &gpus);
        if (sscanf(line, "gpu.%d.uuid=%63s", &gpu, text) == 2) strcpy(uuids[gpu % MAX_GPUS], text);
        if (sscanf(line, "gpu.%d.persistence=%d", &gpu, &on) == 2) persistence_off[gpu % MAX_GPUS] = !on;
        if (sscanf(line, "reboot:gpu.%d.error=%d", &gpu, &on) == 2) lost[gpu % MAX_GPUS] = on;
    }
    rewind(state);
}

static int is_cured(const char *line) {
    int gpu;
    return sscanf(line, "reset:gpu.%d.", &gpu) == 1 ? is_chosen(gpu) : !strncmp(line, "reset:", strlen("reset:"));
}

static int write_state(FILE *state, int reset) {
    FILE *draft = fopen("machine.new", "w");
    char line[4096];
    while (draft && fgets(line, sizeof line, state))
        if (!strstr(line, ".persistence=") && !(reset && is_cured(line)))
            fputs(line, draft);
    for (int gpu = 0; draft && gpu < gpus; gpu++)
        if (persistence_off[gpu]) fprintf(draft, "gpu.%d.persistence=0\n", gpu);
    if (!draft || fclose(draft) || rename("machine.new", "machine.state")) {
        perror("machine.state");
        return 1;
    }
    puts("All done.");
    return 0;
}

/* `indices` has commas. The exit statuses are those in nvidia-smi's manual. */
static int print_uuids(char *indices) {
    for (char *index = strtok(indices, ","); index; index = strtok(NULL, ",")) {
        int gpu = atoi(index);
        if (gpu < 0 || gpu >= gpus) return puts("No devices were found"), 6;
        if (lost[gpu]) return puts("Unable to determine the device handle for GPU: GPU is lost."), 15;
        puts(uuids[gpu]);
    }
    return 0;
}

/* GKE's libraries are found only through LD_LIBRARY_PATH. */
static int enter_libraries(void) {
    char *path = getenv("LD_LIBRARY_PATH");
    return chdir(path ? strtok(path, ":") : "/usr/lib64") || access("machine.state", F_OK);
}

int main(int argc, char **argv) {
    for (int at = 2; at < argc; at++)
        if (!strncmp(argv[at], "--id=", strlen("--id="))) ids = argv[at];
    if (argc < 2 || enter_libraries()) {
        fputs("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.\n", stderr);
        return 12;
    }
    flock(open("machine.lock", O_RDONLY), LOCK_EX);
    FILE *state = fopen("machine.state", "r");
    read_state(state);
    if (!strcmp(argv[1], "--query-gpu=uuid,persistence_mode")) {
        for (int gpu = 0; gpu < gpus; gpu++)
            printf("%s, %s\n", uuids[gpu], persistence_off[gpu] ? "Disabled" : "Enabled");
        return 0;
    }
    if (!strcmp(argv[1], "--query-gpu=uuid") && ids) return print_uuids(strdup(ids + strlen("--id=")));
    if (!strcmp(argv[1], "-q")) {
        printf("==============NVSMI LOG==============\nAttached GPUs : %d\n", gpus);
        for (int gpu = 0; gpu < gpus; gpu++) printf("    GPU UUID : %s\n", uuids[gpu]);
        return 0;
    }
    if (!strcmp(argv[1], "-pm") && argc > 2) {
        for (int gpu = 0; gpu < gpus; gpu++)
            if (is_chosen(gpu)) persistence_off[gpu] = !strcmp(argv[2], "0");
        return write_state(state, 0);
    }
    if (strcmp(argv[1], "--gpu-reset")) {
        fputs("this stand-in knows only --gpu-reset, -q, -pm and two forms of --query-gpu\n", stderr);
        return 2;
    }
    /* Whoever has NVML loaded holds a shared lock on it. The persistence daemon is a client too. */
    int in_use = flock(open("libnvidia-ml.so.1", O_RDONLY), LOCK_EX | LOCK_NB);
    for (int gpu = 0; gpu < gpus; gpu++) in_use |= is_chosen(gpu) && !persistence_off[gpu];
    /* A process that uses one GPU holds a lock on the file that has its UUID for a name. */
    for (int gpu = 0; gpu < gpus; gpu++)
        in_use |= is_chosen(gpu) && flock(open(uuids[gpu], O_RDONLY | O_CREAT, 0644), LOCK_EX | LOCK_NB);
    if (in_use) {
        puts("The GPUs could not be reset: in use by another client");
        return 255;
    }
    return write_state(state, 1);
}
