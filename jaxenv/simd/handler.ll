; The XLA FFI handler around @block. The offsets are those of jaxlib's xla/ffi/api/c_api.h.
;
; Each thread has a share of neighbouring blocks, so that its envs stay in its own core's cache from
; step to step, and then takes what is left of the others'. The caller works too, and waits only for
; blocks that another thread has begun, so a busy pool cannot hang it. A helper that starts late
; finds no block and touches nothing but the job, which the last to leave frees.

; operands, results, blocks, shares, blocks done, helpers come, threads that hold the job; and on a
; cache line of its own, how many blocks of each share are taken
%Job = type { ptr, ptr, i64, i64, i64, i64, i64, [0 x [16 x i64]] }
; the function that moves it, its offset in the workspace, its words for one env
%Port = type { ptr, i64, i64 }
; XLA's arguments: their size, an extension, and up to three values
%Args = type { i64, ptr, ptr, ptr, ptr }

@out_of_memory = private constant [35 x i8] c"No memory for a kernel's workspace\00"

declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)
declare i$width @llvm.cttz.i$width(i$width, i1)

define ptr @handler(ptr %frame) nounwind {
start:
  %args = alloca %Args
  %threads = alloca i64
  %extension.at = getelementptr i8, ptr %frame, i64 8
  %extension = load ptr, ptr %extension.at
  %is_plain = icmp eq ptr %extension, null
  br i1 %is_plain, label %begin, label %extended
extended:
  %kind.at = getelementptr i8, ptr %extension, i64 8
  %kind = load i32, ptr %kind.at
  %asks_version = icmp eq i32 %kind, 1
  br i1 %asks_version, label %version, label %begin
version:
  %metadata.at = getelementptr i8, ptr %extension, i64 24
  %metadata = load ptr, ptr %metadata.at
  %version.at = getelementptr i8, ptr %metadata, i64 24
  store [3 x i32] [i32 0, i32 3, i32 0], ptr %version.at  ; major, minor, traits
  ret ptr null

begin:
  %api.at = getelementptr i8, ptr %frame, i64 16
  %api = load ptr, ptr %api.at
  %context.at = getelementptr i8, ptr %frame, i64 24
  %context = load ptr, ptr %context.at
  %operands.at = getelementptr i8, ptr %frame, i64 72
  %operands = load ptr, ptr %operands.at
  %results.at = getelementptr i8, ptr %frame, i64 112
  %results = load ptr, ptr %results.at
  %result = load ptr, ptr %results
  %envs = call i64 @rows(ptr %result)
  %padded = add i64 %envs, $last_lane
  %blocks = udiv i64 %padded, $width
  %most = udiv i64 %blocks, $least_share
  %is_shared = icmp ugt i64 %most, 1
  store i64 1, ptr %threads
  br i1 %is_shared, label %count, label %allocate
count:
  %counted = call i1 @ask(ptr %api, i64 144, ptr %args, i64 32, ptr %context, ptr %threads, ptr null)
  br label %allocate
allocate:
  %pool = load i64, ptr %threads
  %fewest = call i64 @llvm.umin.i64(i64 %pool, i64 %most)
  %team = call i64 @llvm.umax.i64(i64 %fewest, i64 1)
  %lines = add i64 %team, 1
  %job = call ptr @calloc(i64 %lines, i64 128)
  %memory = call ptr @malloc(i64 $padded_bytes)
  %has_job = icmp ne ptr %job, null
  %has_memory = icmp ne ptr %memory, null
  %has_both = and i1 %has_job, %has_memory
  br i1 %has_both, label %plan, label %fail
plan:
  %job.1 = insertvalue %Job { ptr null, ptr null, i64 0, i64 0, i64 0, i64 0, i64 1, [0 x [16 x i64]] zeroinitializer }, ptr %operands, 0
  %job.2 = insertvalue %Job %job.1, ptr %results, 1
  %job.3 = insertvalue %Job %job.2, i64 %blocks, 2
  %job.4 = insertvalue %Job %job.3, i64 %team, 3
  store %Job %job.4, ptr %job
  br label %recruit
recruit:
  %hired = phi i64 [1, %plan], [%hired.next, %hire]
  %wants_more = icmp ult i64 %hired, %team
  br i1 %wants_more, label %hire, label %work
hire:
  %holders = getelementptr %Job, ptr %job, i32 0, i32 6
  atomicrmw add ptr %holders, i64 1 monotonic
  %is_hired = call i1 @ask(ptr %api, i64 136, ptr %args, i64 40, ptr %context, ptr @help, ptr %job)
  %hired.next = add i64 %hired, 1
  br i1 %is_hired, label %recruit, label %unhired
unhired:
  call void @leave(ptr %job)
  br label %work

work:
  call void @work(ptr %job, i64 0, ptr %memory)
  %done.at = getelementptr %Job, ptr %job, i32 0, i32 4
  br label %wait
wait:
  %done = load atomic i64, ptr %done.at acquire, align 8
  %is_busy = icmp ult i64 %done, %blocks
  br i1 %is_busy, label %wait, label %succeed
succeed:
  call void @free(ptr %memory)
  call void @leave(ptr %job)
  ret ptr null
fail:
  call void @free(ptr %memory)
  call void @free(ptr %job)
  store %Args { i64 28, ptr null, ptr @out_of_memory, ptr inttoptr (i64 8 to ptr), ptr null }, ptr %args
  %create.at = getelementptr i8, ptr %api, i64 48
  %create = load ptr, ptr %create.at
  %error = call ptr %create(ptr %args)
  ret ptr %error
}

; Calls the API's function at %offset, and returns whether it succeeded.
define internal i1 @ask(ptr %api, i64 %offset, ptr %args, i64 %size, ptr %a, ptr %b, ptr %c) nounwind {
  %args.1 = insertvalue %Args zeroinitializer, i64 %size, 0
  %args.2 = insertvalue %Args %args.1, ptr %a, 2
  %args.3 = insertvalue %Args %args.2, ptr %b, 3
  %args.4 = insertvalue %Args %args.3, ptr %c, 4
  store %Args %args.4, ptr %args
  %function.at = getelementptr i8, ptr %api, i64 %offset
  %function = load ptr, ptr %function.at
  %error = call ptr %function(ptr %args)
  %is_fine = icmp eq ptr %error, null
  br i1 %is_fine, label %end, label %forget
forget:
  %error.1 = insertvalue %Args { i64 24, ptr null, ptr null, ptr null, ptr null }, ptr %error, 2
  store %Args %error.1, ptr %args
  %destroy.at = getelementptr i8, ptr %api, i64 64
  %destroy = load ptr, ptr %destroy.at
  call void %destroy(ptr %args)
  br label %end
end:
  ret i1 %is_fine
}

define internal void @help(ptr %job) nounwind {
start:
  %memory = call ptr @malloc(i64 $padded_bytes)
  %has_memory = icmp ne ptr %memory, null
  br i1 %has_memory, label %work, label %end
work:
  %come.at = getelementptr %Job, ptr %job, i32 0, i32 5
  %before = atomicrmw add ptr %come.at, i64 1 monotonic
  %own = add i64 %before, 1
  call void @work(ptr %job, i64 %own, ptr %memory)
  call void @free(ptr %memory)
  br label %end
end:
  call void @leave(ptr %job)
  ret void
}

define internal void @leave(ptr %job) nounwind {
  %holders = getelementptr %Job, ptr %job, i32 0, i32 6
  %before = atomicrmw sub ptr %holders, i64 1 acq_rel
  %is_last = icmp eq i64 %before, 1
  br i1 %is_last, label %free, label %end
free:
  call void @free(ptr %job)
  br label %end
end:
  ret void
}

; Runs the blocks that are left in each share, from the share %own on.
define internal void @work(ptr %job, i64 %own, ptr %memory) nounwind {
start:
  %fixed = load { ptr, ptr, i64, i64 }, ptr %job
  %operands = extractvalue { ptr, ptr, i64, i64 } %fixed, 0
  %results = extractvalue { ptr, ptr, i64, i64 } %fixed, 1
  %blocks = extractvalue { ptr, ptr, i64, i64 } %fixed, 2
  %shares = extractvalue { ptr, ptr, i64, i64 } %fixed, 3
  %address = ptrtoint ptr %memory to i64
  %negated = sub i64 0, %address
  %slack = and i64 %negated, 63
  %workspace = getelementptr i8, ptr %memory, i64 %slack
  br label %take
take:
  %emptied = phi i64 [0, %start], [%emptied, %run], [%emptied.next, %empty]
  %done = phi i64 [0, %start], [%done.next, %run], [%done, %empty]
  %onward = add i64 %own, %emptied
  %share = urem i64 %onward, %shares
  %taken.at = getelementptr %Job, ptr %job, i32 0, i32 7, i64 %share, i64 8
  %taken = atomicrmw add ptr %taken.at, i64 1 monotonic
  %from.scaled = mul i64 %share, %blocks
  %to.scaled = add i64 %from.scaled, %blocks
  %from = udiv i64 %from.scaled, %shares
  %to = udiv i64 %to.scaled, %shares
  %block = add i64 %from, %taken
  %is_left = icmp ult i64 %block, %to
  br i1 %is_left, label %run, label %empty
run:
  %first = mul i64 %block, $width
  call void @move(ptr @inputs, i64 $inputs, ptr %operands, i64 %first, ptr %workspace)
  call void @block(ptr %workspace)
  call void @move(ptr @outputs, i64 $outputs, ptr %results, i64 %first, ptr %workspace)
  %done.next = add i64 %done, 1
  br label %take
empty:
  %emptied.next = add i64 %emptied, 1
  %has_more = icmp ult i64 %emptied.next, %shares
  br i1 %has_more, label %take, label %end
end:
  %done.at = getelementptr %Job, ptr %job, i32 0, i32 4
  atomicrmw add ptr %done.at, i64 %done release
  ret void
}

; Moves the envs from %first on between XLA's buffers and the workspace.
define internal void @move(ptr %ports, i64 %count, ptr %buffers, i64 %first, ptr %workspace) nounwind {
start:
  br label %test
test:
  %i = phi i64 [0, %start], [%i.next, %move]
  %is_left = icmp ult i64 %i, %count
  br i1 %is_left, label %move, label %end
move:
  %port.at = getelementptr %Port, ptr %ports, i64 %i
  %port = load %Port, ptr %port.at
  %mover = extractvalue %Port %port, 0
  %offset = extractvalue %Port %port, 1
  %words = extractvalue %Port %port, 2
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %i
  %buffer = load ptr, ptr %buffer.at
  %data.at = getelementptr i8, ptr %buffer, i64 24
  %data = load ptr, ptr %data.at
  %rows = call i64 @rows(ptr %buffer)
  %last = sub i64 %rows, 1
  %lanes = getelementptr i8, ptr %workspace, i64 %offset
  call void %mover(ptr %data, i64 %first, i64 %last, i64 %words, ptr %lanes)
  %i.next = add i64 %i, 1
  br label %test
end:
  ret void
}

define internal i64 @rows(ptr %buffer) nounwind {
  %dims.at = getelementptr i8, ptr %buffer, i64 40
  %dims = load ptr, ptr %dims.at
  %rows = load i64, ptr %dims
  ret i64 %rows
}
