package kvouch.testbed;

/** Goods that have come into the shop's warehouse, or left it. */
record Movement(String id, Type type, String sku, int quantity) {
  enum Type {
    SOLD,
    DELIVERED,
    RETURNED
  }

  int change() {
    return type == Type.SOLD ? -quantity : quantity;
  }
}
