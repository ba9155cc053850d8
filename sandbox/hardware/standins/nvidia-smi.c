/* Stands in for `nvidia-smi --gpu-reset` in a chroot of a machine's driver root, as Machine.reset_gpus. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define FOLDER "/usr/lib64/"

int main(int argc, char **argv) {
    if (argc < 2 || strcmp(argv[1], "--gpu-reset")) {
        fputs("this stand-in knows only `nvidia-smi --gpu-reset`\n", stderr);
        return 2;
    }
    if (access(FOLDER "machine.state", F_OK)) {
        fputs("the root folder is not a simulated driver root\n", stderr);
        return 1;
    }
    /* Whoever has NVML loaded holds a shared lock on it. */
    if (flock(open(FOLDER "libnvidia-ml.so.1", O_RDONLY), LOCK_EX | LOCK_NB)) {
        puts("The GPUs could not be reset: in use by another client");
        return 255;
    }
    flock(open(FOLDER "machine.lock", O_WRONLY), LOCK_EX);
    FILE *state = fopen(FOLDER "machine.state", "r"), *draft = fopen(FOLDER "machine.new", "w");
    if (!state || !draft) {
        perror("machine.state");
        return 1;
    }
    char line[4096];
    while (fgets(line, sizeof line, state))
        if (strncmp(line, "reset:", strlen("reset:"))) fputs(line, draft);
    if (fclose(draft) || rename(FOLDER "machine.new", FOLDER "machine.state")) {
        perror("machine.state");
        return 1;
    }
    puts("All done.");
    return 0;
}
