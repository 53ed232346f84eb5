package kvouch.audit;

import java.nio.ByteBuffer;
import java.util.zip.CRC32;

/** The hashes of one record, as docs/reference/formats.md defines them. */
final class Checksums {
  /** In place of a CRC, which is never negative: the value's bytes were not seen. */
  static final long UNSEEN = -1;

  static final long CRC_OF_NULL = 0;

  private Checksums() {}

  static long place(long offset, int keySize, int valueSize) {
    long sizes = (long) keySize << 32 | Integer.toUnsignedLong(valueSize);
    return mix((offset + 1) * 0x9e3779b97f4a7c15L + sizes);
  }

  static long position(long place, long timestamp) {
    return mix(place + timestamp);
  }

  static long content(long place, long crc) {
    return mix(place ^ crc);
  }

  static long crc(byte[] value) {
    return value == null ? CRC_OF_NULL : crc(ByteBuffer.wrap(value));
  }

  static long crc(ByteBuffer value) {
    if (value == null) {
      return CRC_OF_NULL;
    }
    CRC32 crc = new CRC32();
    crc.update(value.duplicate());
    return crc.getValue();
  }

  private static long mix(long x) {
    x = (x ^ x >>> 30) * 0xbf58476d1ce4e5b9L;
    x = (x ^ x >>> 27) * 0x94d049bb133111ebL;
    return x ^ x >>> 31;
  }
}
