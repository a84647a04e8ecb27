/* Links no MPI, like an interpreter. It opens each library that it is given, and prints which MPI that leads to. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **names) {
    for (int i = 1; i < count; i++) {
        void *library = dlopen(names[i], RTLD_NOW);
        if (!library) return fputs(dlerror(), stderr), 1;
        int (*get_version)(char *, int *) = dlsym(library, "MPI_Get_library_version"), length;
        static char version[8192] = "none";
        if (get_version) get_version(version, &length);
        printf("%.5s%s\n", version, dlsym(library, "ompi_mpi_comm_world") ? " with Open MPI's ABI" : "");
    }
    return 0;
}
