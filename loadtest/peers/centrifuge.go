// Rooms on Centrifuge, the library inside Centrifugo, with presence and publishing in Redis.
// Counts are kept in the process, since this version counts a room by reading all of its viewers.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/centrifugal/centrifuge"
	"github.com/golang-jwt/jwt"
)

type room struct {
	count, recent    int
	changed, pushing bool
}

// The key under which a connection's context holds the query of its URL.
type queryKey struct{}

var (
	node         = check(centrifuge.New(config()))
	pushInterval = check(time.ParseDuration(os.Args[2] + "s"))
	pingInterval = check(time.ParseDuration(os.Args[3] + "s"))
	jwtKey       = []byte(os.Args[5])
	rooms        = map[string]*room{}
	roomsLock    sync.Mutex
)

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func config() centrifuge.Config {
	config := centrifuge.DefaultConfig
	config.ClientPresenceUpdateInterval = pingInterval
	return config
}

func change(name string, by int) {
	roomsLock.Lock()
	defer roomsLock.Unlock()
	if rooms[name] == nil {
		rooms[name] = &room{}
	}
	state := rooms[name]
	state.count += by
	if by > 0 {
		state.recent++
	}
	state.changed = true
	if !state.pushing {
		state.pushing = true
		go push(name, state)
	}
}

func push(name string, state *room) {
	const message = `{"type":"count","room":%q,"count":%d,"recent":%d}`
	for {
		roomsLock.Lock()
		now := *state
		state.pushing, state.changed = state.changed, false
		roomsLock.Unlock()
		if !now.changed {
			return
		}
		check(node.Publish(name, []byte(fmt.Sprintf(message, name, now.count, now.recent))))
		time.Sleep(pushInterval)
	}
}

func admit(ctx context.Context, event centrifuge.ConnectEvent) (centrifuge.ConnectReply, error) {
	query := ctx.Value(queryKey{}).(url.Values)
	viewer := query.Get("guest")
	if event.Token != "" {
		var claims jwt.StandardClaims
		key := func(*jwt.Token) (any, error) { return jwtKey, nil }
		if _, err := jwt.ParseWithClaims(event.Token, &claims, key); err != nil {
			return centrifuge.ConnectReply{}, centrifuge.DisconnectInvalidToken
		}
		viewer = claims.Subject
	}
	return centrifuge.ConnectReply{
		Credentials:   &centrifuge.Credentials{UserID: viewer},
		Subscriptions: map[string]centrifuge.SubscribeOptions{query.Get("room"): {Presence: true}},
	}, nil
}

func count(client *centrifuge.Client) {
	name := client.Context().Value(queryKey{}).(url.Values).Get("room")
	change(name, 1)
	client.OnDisconnect(func(centrifuge.DisconnectEvent) { change(name, -1) })
}

// Centrifuge drops a socket whose pong is a ninth of the ping interval late, as happens in a rush.
// These give it two more intervals, as presence-ws has.
type patientListener struct{ net.Listener }
type patientConn struct{ net.Conn }

func (listener patientListener) Accept() (net.Conn, error) {
	conn, err := listener.Listener.Accept()
	return patientConn{conn}, err
}

func (conn patientConn) SetReadDeadline(deadline time.Time) error {
	if !deadline.IsZero() {
		deadline = deadline.Add(2 * pingInterval)
	}
	return conn.Conn.SetReadDeadline(deadline)
}

func main() {
	// In a rush, a Redis on the same core can be silent for longer than the default second.
	shards := []*centrifuge.RedisShard{check(centrifuge.NewRedisShard(node, centrifuge.RedisShardConfig{
		Address: os.Args[4], ReadTimeout: time.Minute, WriteTimeout: time.Minute,
	}))}
	node.SetBroker(check(centrifuge.NewRedisBroker(node, centrifuge.RedisBrokerConfig{Shards: shards})))
	presence := centrifuge.RedisPresenceManagerConfig{Shards: shards}
	node.SetPresenceManager(check(centrifuge.NewRedisPresenceManager(node, presence)))
	node.OnConnecting(admit)
	node.OnConnect(count)
	if err := node.Run(); err != nil {
		log.Fatal(err)
	}

	sockets := centrifuge.NewWebsocketHandler(node, centrifuge.WebsocketConfig{
		CheckOrigin:        func(*http.Request) bool { return true },
		PingInterval:       pingInterval,
		UseWriteBufferPool: true,
	})
	http.HandleFunc("/connection/websocket", func(writer http.ResponseWriter, request *http.Request) {
		ctx := context.WithValue(request.Context(), queryKey{}, request.URL.Query())
		sockets.ServeHTTP(writer, request.WithContext(ctx))
	})
	listener := check(net.Listen("tcp", "127.0.0.1:"+os.Args[1]))
	log.Fatal(http.Serve(patientListener{listener}, nil))
}
