/* Small and noncontiguous access to a file in the working folder, which stays in the page cache. Each rank has the
 * case's size in it: in one piece, or interleaved with the others' in pieces of PIECE doubles. What was written is read
 * back when the file closes. */

enum access { INTERLEAVED = 1, COLLECTIVELY = 2, SCATTERED_MEMORY = 4, AS_REQUEST = 8 };
enum { PIECE = 8 };

static MPI_File file;
static char file_name[64];
static MPI_Datatype file_type, memory_type;

static inline MPI_Offset own_offset(void) { return variant & INTERLEAVED ? 0 : me * size; }

static void name_file(void) {
    snprintf(file_name, sizeof file_name, "wide-%d.data", getpid());
    MPI_Bcast(file_name, sizeof file_name, MPI_CHAR, 0, W);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
}
static void remove_file(void) { MPI_Barrier(W); if (!me) unlink(file_name); }
static void set_view(void) { MPI_File_set_view(file, me * PIECE * 8, MPI_BYTE, file_type, "native", MPI_INFO_NULL); }

static void write_own(void) {
    MPI_Request request;
    if (variant & SCATTERED_MEMORY) {
        for (int i = 0; i < count; i += thorough ? 1 : count - 1) out[2 * i] = mark(me) + i;
        MPI_File_write_at(file, own_offset(), out, 1, memory_type, IGNORE);
        return;
    }
    fill(out, count, mark(me));
    if (variant & AS_REQUEST) MPI_File_iwrite_at(file, own_offset(), out, count, MPI_DOUBLE, &request), MPI_Wait(&request, IGNORE);
    else (variant & COLLECTIVELY ? MPI_File_write_at_all : MPI_File_write_at)(file, own_offset(), out, count, MPI_DOUBLE, IGNORE);
}
static void read_holding(double first) {
    in[0] = -1;
    (variant & COLLECTIVELY ? MPI_File_read_at_all : MPI_File_read_at)(file, own_offset(), in, count, MPI_DOUBLE, IGNORE);
    CHECK(holds(in, count, first));
}
static void read_own(void) { read_holding(me); }

static void open_file(void) {
    MPI_Datatype piece;
    name_file();
    MPI_File_open(W, file_name, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_Type_contiguous(PIECE, MPI_DOUBLE, &piece), MPI_Type_create_resized(piece, 0, np * PIECE * 8, &file_type);
    MPI_Type_vector(count, 1, 2, MPI_DOUBLE, &memory_type);
    MPI_Type_free(&piece), MPI_Type_commit(&file_type), MPI_Type_commit(&memory_type);
    if (variant & INTERLEAVED) set_view();
    for (int i = 0; i < count; i++) out[i] = me + i;
    MPI_File_write_at_all(file, own_offset(), out, count, MPI_DOUBLE, IGNORE), MPI_Barrier(W);
}
static void close_file(void) { MPI_File_close(&file), MPI_Type_free(&file_type), MPI_Type_free(&memory_type), remove_file(); }
static void close_written(void) { MPI_Barrier(W), read_holding(mark(me)), close_file(); }

/* Appending through the shared pointer. */
static void append(void) {
    fill(out, count, mark(me));
    (variant & COLLECTIVELY ? MPI_File_write_ordered : MPI_File_write_shared)(file, out, count, MPI_DOUBLE, IGNORE);
}
static void close_appended(void) {
    MPI_Offset end;
    MPI_Barrier(W), MPI_File_get_position_shared(file, &end);
    CHECK(end == stamp * np * size);
    close_file();
}

static void open_and_close(void) {
    MPI_File_open(W, file_name, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file), MPI_File_close(&file);
}

static void add_files(void) {
    const long *small = SIZES(SHORT, MEDIUM), *pieces = SIZES(512, 32768);
    for (int all = 0; all <= COLLECTIVELY; all += COLLECTIVELY) {
        const char *suffix = all ? "-all" : "";
        add((struct spec){write_own, open_file, close_written, all}, small, "files/write%s", suffix);
        add((struct spec){read_own, open_file, close_file, all}, small, "files/read%s", suffix);
        add((struct spec){write_own, open_file, close_written, all | INTERLEAVED}, pieces, "files/strided-write%s", suffix);
        add((struct spec){read_own, open_file, close_file, all | INTERLEAVED}, pieces, "files/strided-read%s", suffix);
        add((struct spec){append, open_file, close_appended, all}, SIZES(64), all ? "files/write-ordered" : "files/write-shared");
    }
    add((struct spec){write_own, open_file, close_written, SCATTERED_MEMORY}, pieces, "files/gathered-write");
    add((struct spec){write_own, open_file, close_written, AS_REQUEST}, small, "files/iwrite");
    add((struct spec){set_view, open_file, close_file, INTERLEAVED}, SIZES(512), "files/set-view");
    add((struct spec){open_and_close, name_file, remove_file}, NO_SIZE, "files/open");
}
