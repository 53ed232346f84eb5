# Makes every certificate and store for the TLS tests, in the working folder. Each password contains "hush".

cat > ca.cnf <<END
[ca]
default_ca = own
[own]
database = index
serial = serial
crlnumber = crlnumber
new_certs_dir = .
default_md = sha256
default_crl_days = 30
unique_subject = no
policy = names
[names]
commonName = supplied
END
: > index
echo 01 > serial
echo 01 > crlnumber

EC="ec -pkeyopt ec_paramgen_curve:P-256"
LOOPBACK=subjectAltName=IP:127.0.0.1

self_signed() { # file, common name
  openssl req -x509 -newkey $EC -nodes -keyout $1.key -out $1.crt -subj "/CN=$2" -days 30 -addext $LOOPBACK
}
request() { # file, common name, kind of key
  openssl req -newkey ${3:-$EC} -nodes -keyout $1.key -out $1.csr -subj "/CN=$2"
}
sign() { # file, issuer, extension, first and last year
  echo "$3" > extension
  openssl ca -batch -notext -config ca.cnf -cert $2.crt -keyfile $2.key -in $1.csr -out $1.crt -extfile extension \
    -startdate ${4:-2020}0101000000Z -enddate ${5:-2099}0101000000Z
}
sign_version_1() { # file, issuer. Without extensions, as in Kafka's older instructions.
  openssl x509 -req -in $1.csr -CA $2.crt -CAkey $2.key -set_serial 1000 -days 30 -out $1.crt
}
java_store() {
  keytool -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -noprompt "$@"
}

self_signed ca "Test CA"
self_signed stranger Stranger
self_signed impostor "Test CA"
self_signed selfsigned Self
request middle "Middle CA";      sign middle ca basicConstraints=critical,CA:TRUE
request broker broker rsa:2048;  sign broker ca $LOOPBACK
request expired expired;         sign expired ca $LOOPBACK 2020 2021
request early early;             sign early ca $LOOPBACK 2098 2099
request misnamed localhost;      sign misnamed ca subjectAltName=DNS:kafka.example,IP:192.0.2.1
request commonname localhost;    sign commonname ca $LOOPBACK
request revoked revoked;         sign revoked ca $LOOPBACK
request version1 version1;       sign_version_1 version1 ca
request client client rsa:2048;  sign client middle extendedKeyUsage=clientAuth
cat client.crt middle.crt > chain.crt

openssl ca -config ca.cnf -cert ca.crt -keyfile ca.key -revoke revoked.crt
openssl ca -config ca.cnf -cert ca.crt -keyfile ca.key -gencrl -out ca.crl

for name in broker expired early misnamed commonname revoked version1 selfsigned; do
  openssl pkcs12 -export -in $name.crt -inkey $name.key -out $name.p12 -passout pass:store-hush
done

mkdir authorities
cp ca.crt stranger.crt ca.cnf authorities
openssl x509 -in ca.crt -outform DER -out ca.der
openssl pkcs12 -export -nokeys -in ca.crt -out trust-openssl.p12 -passout pass:store-hush
java_store -importcert -file ca.crt -keystore trust.jks -storetype JKS -storepass store-hush
java_store -importcert -file ca.crt -keystore trust.p12 -storetype PKCS12 -storepass store-hush
head -c 200 trust.jks > cut.jks

client_store() {
  openssl pkcs12 -export -in client.crt -certfile middle.crt -inkey client.key -name client -passout pass:store-hush "$@"
}
client_store -out client-openssl.p12
client_store -out client-legacy.p12 -legacy
FROM="-importkeystore -srckeystore client-openssl.p12 -srcstorepass store-hush -deststorepass store-hush"
java_store $FROM -destkeystore client.p12 -deststoretype PKCS12
java_store $FROM -destkeystore client-java8.p12 -deststoretype PKCS12 -J-Dkeystore.pkcs12.legacy
java_store $FROM -destkeystore client.jks -deststoretype JKS -srcalias client -destkeypass key-hush

openssl pkcs8 -topk8 -in client.key -passout pass:key-hush -out aes.key
openssl pkcs8 -topk8 -in client.key -passout pass:key-hush -out des3.key -v2 des3
openssl pkcs8 -topk8 -in client.key -passout pass:key-hush -out java.key -v1 PBE-SHA1-3DES
openssl rsa -in client.key -traditional -out pkcs1.key
openssl rsa -in client.key -traditional -aes256 -passout pass:key-hush -out traditional.key
openssl ec -in version1.key -out sec1.key
cat java.key chain.crt > client.pem
