@0xbd810584126bb2ae;
# The stored form of a capture's trace. docs/format.md describes the file around the trace, and
# formats/trace.h explains what each field means. The reader enforces every rule that is stated
# here.
#
# Frames are numbered from 1. A field that holds a frame number is 0 if there is no frame.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("torchrepro::schema");

struct Capture {
  facts @0 :List(Fact);
  operators @1 :List(Operator);
  storages @2 :List(Storage);
  frames @3 :List(Frame);
  ops @4 :List(Op);      # In the order in which the ops ended.
  chunks @5 :List(Chunk);  # In file order, with no gap. The unpacked chunks form the blob data.
  end @6 :ProcessEnd;      # If absent, the reader derives this field and each op's errorKind.
  live @7 :List(LiveTensors);
  collectives @8 :List(Collective);  # In the order of the calls. At most 4096.
  loaders @9 :List(Loader);
  findings @10 :SampleFindings;
  graphRuns @11 :List(GraphRun);  # Since version 3.
  losses @12 :List(Loss);         # Since version 3. The oldest loss comes first.
  modelFindings @13 :Data;  # MessagePack: see docs/format.md. A diagnosis checks it before use.
  tritonKernels @14 :List(TritonKernel);
  deviceStop @15 :DeviceStop;  # May be absent.
}

struct TritonKernel {
  struct Part {
    sourceLine @0 :Int32;  # The lines are from 0 to 2^30.
    file @1 :Text;
    line @2 :Int32;
  }
  name @0 :Text;
  source @1 :Text;
  parameters @2 :List(Parameter);
  parts @3 :List(Part);
  struct Parameter {
    name @0 :Text;
    isWritten @1 :Bool;
  }
}

# A field that holds an op is 0, or 1 more than an index into the capture's ops.
struct DeviceStop {
  enum Rerun { notRun @0; passed @1; passedOnPlaceholders @2; }
  struct FunctionCall {
    name @0 :Text;
    isBackward @1 :Bool;
    frame @2 :UInt32;  # A frame number.
    step @3 :Int64;
  }
  struct Novelty {
    enum Kind { dtype @0; dims @1; size @2; strides @3; alignment @4; }
    kind @0 :Kind;
    argument @1 :UInt32;
    dim @2 :UInt32;
    value @3 :Int64;  # For dtype, this field and `least` are dtypes as in View.
    least @4 :Int64;
    most @5 :Int64;
    earlierCalls @6 :Int64;
  }
  ops @0 :List(UInt32);  # Ascending, and none is 0.
  onSeveralStreams @1 :Bool;
  lastCompleted @2 :UInt32;
  firstNotRun @3 :UInt32;
  insideOp @4 :UInt32;
  insideGraphRun @5 :UInt32;        # 0, or 1 more than an index into graphRuns.
  insideFunction @6 :FunctionCall;  # May be absent.
  novelties @7 :List(Novelty);
  usesFreedMemory @8 :UInt32;  # An op.
  freedAt @9 :UInt32;          # A frame number.
  freedBytes @10 :Int64;
  rerun @11 :Rerun;
}

struct Loss {
  step @0 :Int64;
  value @1 :Float64;
  frame @2 :UInt32;          # A frame number.
  trained @3 :Bool;
  learningRate @4 :Float64;  # Not finite if it is not known.
  loader @5 :UInt32;         # 0, or 1 more than an index into loaders.
  samples @6 :List(Int64);   # -1 where unknown.
}

struct GraphRun {
  enum Kind { compiled @0; cudaGraph @1; }
  kind @0 :Kind;
  frame @1 :UInt32;  # A frame number.
  returned @2 :Bool;
  dynamic @3 :Bool;
}

struct Loader {
  dataset @0 :Text;
  stream @1 :Bool;
  file @2 :Text;
  line @3 :Int32;
  text @4 :Text;
  function @5 :Text;
  identity @6 :Text;
  ordinal @7 :UInt16;
  earlierPasses @8 :Int32 = -1;  # Negative if it is not known.
  unknownIterator @9 :Text;
}

struct SampleDescription {
  struct Field {
    name @0 :Text;
    text @1 :Text;
  }
  index @0 :Int64;
  part @1 :Text;
  files @2 :List(Text);
  className @3 :Text;
  fields @4 :List(Field);
  difference @5 :Text;
  error @6 :Text;
  passedAgain @7 :Bool;
}

struct SampleCensus {
  checked @0 :Int64;        # The counts are not negative.
  unchecked @1 :Int64;
  total @2 :Int64 = -1;     # Negative for an iterable dataset.
  reachedEnd @3 :Bool;
  others @4 :Int64;         # At least the length of samples.
  samples @5 :List(Int64);
}

struct SampleFindings {
  enum Kind { untested @0; notOfSamples @1; badValues @2; suspects @3; }
  kind @0 :Kind;
  op @1 :UInt32;            # 0, or 1 more than an index into ops.
  loader @2 :UInt32;        # 0, or 1 more than an index into loaders.
  samples @3 :List(Int64);  # Not empty for badValues and suspects.
  reference @4 :Int64 = -1;
  described @5 :List(SampleDescription);
  referenceLayout @6 :Text;
  byMajority @7 :Bool;
  fingerprint @8 :UInt64;
  census @9 :SampleCensus;  # May be absent.
  stopReason @10 :Text;
}

enum ErrorKind {
  other @0; childFailed @1; outOfMemory @2; hostOutOfMemory @3; deviceFault @4; noDevice @5;
  misplacedTensor @6; needsHostTensor @7; internalAssert @8; lostPeer @9; peerTimeout @10;
  terminated @11; nonFinite @12; libraryAllocation @13; illegalAddress @14;
}

struct ProcessEnd {
  enum Kind {
    unknown @0; exception @1; exit @2; signal @3; vanished @4; deviceFault @5; outOfMemory @6;
    alarm @7; stopped @8; lostPeer @9; peerTimeout @10; childFailed @11;
  }
  kind @0 :Kind;
  error @1 :ErrorKind;
  signal @2 :UInt8;
  devicesHealthy @3 :Bool;
}

struct LiveTensors {
  device @0 :Device;
  bytes @1 :Int64;       # Not negative, and less than 2^50.
  count @2 :UInt32;
  madeBy @3 :UInt32;     # 0, or 1 more than an index into operators.
  frame @4 :UInt32;      # A frame number.
}

struct Collective {
  group @0 :Text;
  groupSize @1 :UInt32;
  number @2 :Int64;       # From 1, and less than 2^50.
  name @3 :Text;          # An identifier.
  frame @4 :UInt32;       # A frame number.
  step @5 :Int64;
  tensors @6 :UInt32;
  dtype @7 :UInt8;        # As in View.
  sizes @8 :List(Int64);  # Not negative.
  elements @9 :Int64;     # -1 if the ranks need not agree on it.
}

struct Chunk {
  packedSize @0 :UInt32;
  size @1 :UInt32;      # 1 byte to 1 MiB.
  checksum @2 :UInt64;  # XXH3 of the packed bytes.
}

struct Blob {
  offset @0 :Int64;  # The range of `size` bytes from here lies inside the blob data.
  size @1 :Int64;
}

struct Fact {
  key @0 :Text;
  value @1 :Text;
}

struct Device {
  type @0 :Text;  # Lower-case letters, digits and underscores.
  index @1 :Int8;
}

struct Storage {
  device @0 :Device;
  alignment @1 :UInt8;  # The storage's address modulo 256.
  weight @2 :Bool;      # Since version 2.
  madeBy @3 :Text;      # Since version 3.
  madeAt @4 :UInt32;    # Since version 3. A frame number.
}

struct View {
  storage @0 :UInt32;       # An index into storages.
  dtype @1 :UInt8;          # A c10::ScalarType that formats/dtype.cpp lists.
  offset @2 :Int64;         # In elements; not negative.
  sizes @3 :List(Int64);    # Not negative.
  strides @4 :List(Int64);  # In elements; one for each size; not negative.
  conjugate @5 :Bool;
  negative @6 :Bool;
}

struct Sparse {
  enum Layout { coo @0; csr @1; csc @2; bsr @3; bsc @4; }
  layout @0 :Layout;
  sizes @1 :List(Int64);
  coalesced @2 :Bool;
  parts @3 :List(View);  # Two for coo, three for the others; the values come last.
}

struct Value {
  union {
    none @0 :Void;
    boolean @1 :Bool;
    integer @2 :Int64;
    natural @3 :UInt64;  # Holds integers that are too large for Int64.
    real @4 :Float64;
    complex @5 :List(Float64);  # The real part, then the imaginary part.
    text @6 :Text;
    device @7 :Device;
    view @8 :View;
    sparse @9 :Sparse;
    opaque @10 :Text;
    list @11 :List(Value);
  }
}

struct Operator {
  enum Effect { compute @0; view @1; allocate @2; external @3; }
  enum Access { read @0; write @1; readWrite @2; shapeOnly @3; }
  struct Parameter {
    name @0 :Text;  # An identifier.
    access @1 :Access;
  }
  name @0 :Text;      # Two identifiers joined by "::".
  overload @1 :Text;  # An identifier, or empty.
  effect @2 :Effect;
  parameters @3 :List(Parameter);
}

struct Frame {
  caller @0 :UInt32;  # 0, or the number of an earlier frame.
  file @1 :Text;
  function @2 :Text;
  line @3 :Int32;
  text @4 :Text;
  installed @5 :Bool;
  module @6 :Text;  # Since version 2.
}

struct Snapshot {
  enum Kind { input @0; derived @1; unverified @2; }
  kind @0 :Kind;
  view @1 :View;
  bytes @2 :Blob;  # Every element in row-major order, one element for all, or none if unsaved.
}

struct Extremes {
  view @0 :View;
  values @1 :Blob;       # Two elements: the smallest, then the largest.
  smallestAt @2 :Int64;  # Row-major indices into the view.
  largestAt @3 :Int64;
}

struct BatchTensor {
  view @0 :View;
  dim @1 :Int8;             # A dimension of the view, or -1 if the whole view is one sample.
  samples @2 :List(Int64);  # Empty, or one dataset index for each row; -1 where unknown.
  enum Edit { none @0; unrecorded @1; inEarlierUse @2; }
  padding @3 :List(Float64);
  inserted @4 :List(Float64);
  computed @5 :Bool;
  edit @6 :Edit;
  editFrame @7 :UInt32;     # A frame number.
  field @8 :Text;
  loader @9 :UInt32;        # 0, or 1 more than an index into loaders.
  batch @10 :Int64;
}

struct Watch {
  enum Kind { none @0; makes @1; passesOn @2; }
  kind @0 :Kind;
  inArgument @1 :Bool;
  slot @2 :UInt32;  # If inArgument is set, an index into the op's arguments.
}

struct Op {
  enum Ending { returned @0; caught @1; raised @2; unfinished @3; }
  enum Phase { forward @0; backward @1; optimizer @2; }
  operatorId @0 :UInt32;      # An index into operators.
  arguments @1 :List(Value);  # One for each parameter.
  results @2 :List(Value);
  ending @3 :Ending;
  error @4 :Text;
  phase @5 :Phase;
  step @6 :Int64;
  frame @7 :UInt32;         # A frame number.
  forwardFrame @8 :UInt32;  # A frame number.
  settings @9 :UInt16;      # The bits of Settings in formats/kinds.h.
  defaultDtype @10 :UInt8;  # A floating-point dtype.
  randomState @11 :Blob;
  random @12 :Bool;
  snapshots @13 :List(Snapshot);
  extremes @14 :List(Extremes);
  batch @15 :List(BatchTensor);
  watch @16 :Watch;  # Since version 2.
  errorKind @17 :ErrorKind;
  onOtherThread @18 :Bool;
  graphRun @19 :UInt32;  # 0, or 1 more than an index into graphRuns.
}
